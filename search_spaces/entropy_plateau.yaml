# Fu et al. (2024), Figures 3 and 4: the plateau grows with the task's entropy, while the weights score falls.
description: >
  A laptop-sized experiment: rendered images, four factors of four values, and a 2-layer model.
  --scale paper is the paper's.
trainable: trainables.hidden_factor
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3}
  task:
    factors: {floor_hue: 4, wall_hue: 0, object_hue: 4, scale: 4, shape: 4, orientation: 0}
    pairs: 16
    sequences: null
  model: {layers: 2, heads: 4, width: 48, weight_std: 0.08, position_std: 0.1, input_std: 0.3}
  train: {steps: 900, batch: 32, lr: 1e-3, test_sequences: 512}
  # With one or two mappings, accuracy passes the threshold within a few steps.
  train.eval_every: {every: 50, at: {value: [1, 2, 4, 8, 16]}}
  probe: {every: 5, images: 2048, sequences: 1024}
sweep:
  task.mappings: [1, 2, 4, 8, all]
  seed: {range: 5}
report:
  labels:
    plateau_steps: plateau by accuracy
    context_plateau_steps: plateau by context gain
    context_free_ceiling: best without context
    entropy: entropy (nats)
    task.mappings: mappings
  values:
    initial_weights_score: {at: weights_score, step: 0}
    weights_change: {difference: [weights_score, initial_weights_score]}
  figures:
    accuracy:
      title: "Figure 3A: the plateau, by the number of mappings"
      curves: accuracy
      level: context_free_ceiling
      lines: {chance: chance}
    context_gain:
      title: "What the context adds: accuracy with the true context, less that with another sequence's"
      curves: context_gain
    plateau:
      title: "Figure 3B: the plateau's length against entropy, by the paper's rule and by the context's gain"
      show: [plateau_steps, context_plateau_steps]
      against: entropy
      colour: metric
      y_label: plateau length (steps)
    probes:
      title: "Figure 4A: both probes, under the fixed and the random mapping"
      curves: [weights_score, context_score]
      where: {task.mappings: [1, all]}
      colour: metric
      columns: task.mappings
      y_label: probe accuracy
      lines: {weights score at step 0: initial_weights_score}
    weights_by_entropy:
      title: "Figure 4B: the final weights score against entropy"
      show: weights_score
      against: entropy
      lines: {at step 0: initial_weights_score}
    weights_by_plateau:
      title: "Figure 4C: the final weights score against the plateau's length"
      show: weights_score
      against: plateau_steps
      lines: {at step 0: initial_weights_score}
  claims:
    grows: {says: "By the paper's rule, the plateau grows with entropy", of: plateau_steps, grows: task.mappings}
    context_grows:
      says: By what the context adds, the plateau grows with entropy
      of: context_plateau_steps
      grows: task.mappings
    falls: {says: The final weights score falls with entropy, of: weights_score, falls: task.mappings}
    dysfunction:
      says: Under the random mapping the weights score ends below its value at step 0
      of: weights_change
      where: {task.mappings: all}
      below: 0
scales:
  paper:
    description: "The paper's experiment: Shapes3D, six factors, a 12-layer model and 50 epochs. It needs a GPU."
    config:
      tokenizer: {images: shapes3d, network: conv, steps: 10_000, lr: 5e-4}
      task:
        factors: {floor_hue: 10, wall_hue: 10, object_hue: 10, scale: 8, shape: 4, orientation: 15}
        pairs: 40
        sequences: 100_000
      model: {layers: 12, width: 128, activation: gelu_tanh, weight_std: 0.02, position_std: 0.02, input_std: 0.02}
      train: {steps: 39_100, batch: 128, lr: 1e-4, precision: bf16}
      train.eval_every: {every: 782, at: {value: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512]}}  # 782 is an epoch
      train.test_sequences: 40_000
      train.eval_sequences: 4096  # but for the last evaluation
      probe: {every: 2, images: 32_768, sequences: 8192}
    sweep:
      task.mappings: [1, 4, 16, 64, 256, 1024, 16_384, all]
