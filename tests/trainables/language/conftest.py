import pytest

from tests.trainables.language.tiny import save_tokenizer


@pytest.fixture
def tokenizer_folder(tmp_path):
    return save_tokenizer(tmp_path / "tokenizer")
