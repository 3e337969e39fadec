# Fu et al. (2024), Figure 5: warm-up, mixing and the weights loss shorten the plateau; the context loss does not.
description: >
  A laptop-sized experiment: rendered images, three hues of four values, and a 2-layer model.
  --scale paper is the paper's.
trainable: trainables.hidden_factor
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3, beta: 0.1}
  task:
    factors: {floor_hue: 4, wall_hue: 4, object_hue: 4, scale: 0, shape: 0, orientation: 0}
    pairs: 16
    sequences: null
  model: {layers: 2, heads: 4, width: 48, weight_std: 0.08, position_std: 0.1, input_std: 0.15}
  train: {steps: 2500, batch: 32, lr: 1e-3, eval_every: 50, test_sequences: 512}
  probe: {every: 10, images: 2048, sequences: 1024}
sweep:
  remedy:
    arms:  # each is tested on the random setting
      none: {}
      warm_up: {task.fixed_steps: [100, 300, 600]}
      mix: {task.fixed_share: 0.5}
      weights_loss: {task.weights_loss: 0.1}
      context_loss: {task.context_loss: 0.1}
  seed: {range: 5}
report:
  labels:
    plateau_steps: plateau length (steps)
    task.fixed_steps: warm-up steps
    task.fixed_share: fixed share
    task.weights_loss: weights loss
  values:
    initial_weights_score: {at: weights_score, step: 0}
  figures:
    warm_up:
      title: "Figure 5A: warm-up on the fixed mapping, by the step of the switch"
      curves: accuracy
      where: {remedy: [none, warm_up]}
      colour: task.fixed_steps
      switch: task.fixed_steps
      lines: {chance: chance}
    others:
      title: "Figures 5B and 5C: mixing, and the two extra losses"
      curves: accuracy
      where: {remedy: [none, mix, weights_loss, context_loss]}
      lines: {chance: chance, Bayes: bayes_by_examples}
    plateau:
      title: The plateau's length, warm-up included
      show: plateau_steps
      against: [remedy, task.fixed_steps]
  claims:
    warm_up: {says: Warm-up shortens the plateau, of: plateau_steps, lower: {remedy: warm_up}, than: {remedy: none}}
    mix: {says: Mixing shortens it, of: plateau_steps, lower: {remedy: mix}, than: {remedy: none}}
    weights_loss:
      {says: The weights loss shortens it, of: plateau_steps, lower: {remedy: weights_loss}, than: {remedy: none}}
    context_loss:
      says: The context loss leaves it longer than the weights loss does
      of: plateau_steps
      higher: {remedy: context_loss}
      than: {remedy: weights_loss}
    no_effect:
      says: The context loss hardly changes the final accuracy
      of: accuracy
      alike: {remedy: context_loss}
      to: {remedy: none}
      within: 0.1
scales:
  paper:
    description: "The paper's experiment: Shapes3D, six factors, a 12-layer model and 50 epochs. It needs a GPU."
    config:
      tokenizer: {images: shapes3d, network: conv, steps: 10_000, lr: 5e-4, beta: 1}
      task:
        factors: {floor_hue: 10, wall_hue: 10, object_hue: 10, scale: 8, shape: 4, orientation: 15}
        pairs: 40
        sequences: 100_000
      model: {layers: 12, width: 128, activation: gelu_tanh, weight_std: 0.02, position_std: 0.02, input_std: 0.02}
      train: {steps: 39_100, batch: 128, lr: 1e-4, precision: bf16}
      train.eval_every: 782  # an epoch
      train.test_sequences: 40_000
      train.eval_sequences: 4096  # but for the last evaluation
      probe: {every: 2, images: 32_768, sequences: 8192}
    sweep:
      remedy:
        arms:
          none: {}
          warm_up: {task.fixed_steps: [1564, 3910, 7820]}  # 2, 5 and 10 epochs
          mix: {task.fixed_share: 0.5}
          weights_loss: {task.weights_loss: 0.1}
          context_loss: {task.context_loss: 0.1}
    report.figures:  # on a laptop the three hues can be read from the start, so the weights score shows nothing
      warm_up: {curves: [accuracy, weights_score], lines: null}
      others: {curves: [accuracy, weights_score], lines: null}
      weights:
        title: The final weights score
        show: weights_score
        against: [remedy, task.fixed_steps]
        lines: {at step 0: initial_weights_score}
