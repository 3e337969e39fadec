# Fu et al. (2024), Figure 6B: warm-up and mixing on sentiment.
description: >
  A laptop-sized experiment: the treebank's shortest reviews, and a 2-layer model.
  --scale paper is the paper's.
trainable: trainables.sst_icl
config:
  task: {longest: 8, vocabulary: 1024, sequences: null}
  model: {layers: 2, heads: 4, width: 32, activation: relu, weight_std: 0.1, position_std: 0.1}
  train: {steps: 3000, batch: 32, lr: 3e-3, betas: [0.9, 0.98], eval_every: 100, test_sequences: 512}
# So small a model learns little sentiment from so few reviews, and the plateau shows on those it has seen.
plateau: {metric: seen_accuracy, above: 0.42, lasting: 3}
sweep:
  setting:
    arms:  # all but the first are tested on the random setting
      fixed: {task.mappings: 1}
      random: {}
      warm_up: {task.fixed_steps: 500}
      mixed: {task.fixed_share: 0.5}
  seed: {range: 5}
report:
  labels:
    plateau_steps: plateau length (steps)
    task.mappings: mappings
    task.fixed_steps: warm-up steps
    task.fixed_share: fixed share
    seen_accuracy: accuracy on training reviews
  figures:
    accuracy:
      title: "Figure 6B: accuracy on held-out reviews, and on new sequences of training reviews"
      curves: [accuracy, seen_accuracy]
      lines: {chance: chance}
    plateau:
      title: The plateau's length, warm-up included
      show: plateau_steps
      against: setting
  values:
    final_accuracy: {mean: accuracy, last: 1000}
  claims:
    first_plateau:
      says: The remedies move the first plateau by less than 500 steps
      of: plateau_steps
      alike: {setting: [warm_up, mixed]}
      to: {setting: random}
      within: 500
    later:
      says: They end more accurate on held-out reviews
      of: final_accuracy
      higher: {setting: [warm_up, mixed]}
      than: {setting: random}
scales:
  paper:
    description: "The paper's experiment: 10,000 sequences of five reviews, and a 6-layer GPT-2. It needs a GPU."
    config:
      task: {longest: 20, vocabulary: 8192, sequences: 10_000}
      model: {layers: 6, width: 368, activation: gelu_tanh, weight_std: 0.02, position_std: 0.02}
      train: {steps: 31_400, batch: 64, lr: 2e-5, betas: [0.9, 0.999], precision: bf16}
      train.eval_every: 157  # an epoch
      train.test_sequences: 4000
    plateau: null
    sweep:
      setting:
        arms:
          fixed: {task.mappings: 1}
          random: {}
          warm_up: {task.fixed_steps: 1570}
          mixed: {task.fixed_share: 0.5}
