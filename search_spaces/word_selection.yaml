# Fu et al. (2024), Figure 6C: the weights loss shortens the plateau of a language task.
description: >
  A laptop-sized experiment: 16 words, two examples, and a 3-layer model.
  --scale paper is the paper's.
trainable: trainables.word_selection
config:
  task: {words: 16, examples: 2, sequences: null}
  model: {layers: 3, heads: 4, width: 48, activation: relu, weight_std: 0.08, position_std: 0.3, input_std: 0.3}
  train: {steps: 2500, batch: 56, lr: 2e-3, betas: [0.9, 0.98], eval_every: 50, test_sequences: 512}
sweep:
  task.weights_loss: [0, 0.1]
  seed: {range: 5}
report:
  labels: {plateau_steps: plateau length (steps), task.weights_loss: weights loss}
  figures:
    accuracy:
      title: "Figure 6C: WordSelection without and with the weights loss"
      curves: accuracy
      lines: {copying any word: chance}
    plateau:
      title: The plateau's length
      show: plateau_steps
      against: task.weights_loss
  claims:
    weights_loss:
      says: The weights loss shortens the plateau
      of: plateau_steps
      lower: {task.weights_loss: 0.1}
      than: {task.weights_loss: 0}
scales:
  paper:
    description: "The paper's experiment: 2,000 words, five examples and a 6-layer GPT-2. It needs a GPU."
    config:
      task: {words: 2000, examples: 5, sequences: 100_000}
      model: {layers: 6, width: 368, activation: gelu_tanh, weight_std: 0.02, position_std: 0.02, input_std: null}
      train: {steps: 78_150, batch: 64, lr: 2e-5, betas: [0.9, 0.999], precision: bf16}
      train.eval_every: 1563  # an epoch
      train.test_sequences: 50_000
      train.eval_sequences: 4096  # but for the last evaluation
