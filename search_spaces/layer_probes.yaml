# Fu et al. (2024), Figure 7C: both probes' scores at every layer.
description: >
  A laptop-sized experiment: rendered images, four factors of four values, and a 4-layer model.
  --scale paper is the paper's.
trainable: trainables.hidden_factor
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3, beta: 0.1}
  task:
    factors: {floor_hue: 4, wall_hue: 0, object_hue: 4, scale: 4, shape: 4, orientation: 0}
    pairs: 16
    sequences: null
  model: {layers: 4, heads: 4, width: 48, weight_std: 0.08, position_std: 0.1, input_std: 0.3}
  train: {steps: 2000, batch: 32, lr: 1e-3, eval_every: 50, test_sequences: 512}
  probe: {every: 10, images: 2048, sequences: 1024}
sweep:
  task.fixed_share: [0, 0.5]  # the paper shows the mixed setting
  seed: {range: 5}
report:
  labels: {task.fixed_share: fixed share}
  figures:
    layers:
      title: "Figure 7C: both scores at the end of training. Layer 0 is the embeddings"
      curves: [weights_score_by_layer, context_score_by_layer]
    accuracy:
      title: The accuracy of the same models
      curves: accuracy
      lines: {chance: chance}
  values:
    first_context_score: {at: context_score_by_layer, step: 1}
    context_score_rise: {difference: [context_score_by_layer, first_context_score]}
  claims:
    context: {says: The context score is higher after the last block than after the first, of: context_score_rise, above: 0}
    weights:
      says: Mixing leaves a higher weights score after the last block
      of: weights_score_by_layer
      higher: {task.fixed_share: 0.5}
      than: {task.fixed_share: 0}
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
