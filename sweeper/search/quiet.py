"""Optuna, without its chatter. It takes a third of a second to import, so this is imported when first needed."""

import warnings

import optuna

__all__ = ["optuna"]

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
