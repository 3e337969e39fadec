# Fu et al. (2024), Figure 9: layers built by hand on a perfect weights component, beside a trained model.
description: >
  A laptop-sized experiment: three hues of four values, beside the mixed arm of remedies.
  --scale paper is the paper's.
trainable: trainables.construction
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3}
  task:
    factors: {floor_hue: 4, wall_hue: 4, object_hue: 4, scale: 0, shape: 0, orientation: 0}
    pairs: 10
    sequences: null
  model: {layers: 2, heads: 4, width: 48, activation: relu, weight_std: 0.08, position_std: 0.1, input_std: 0.08}
  train: {steps: 2000, batch: 48, lr: 2e-3, betas: [0.9, 0.98], eval_every: 50, test_sequences: 512}
  probe: {every: 10, images: 2048, sequences: 1024}
  task.fixed_share: 0.5
sweep:
  seed: {range: 5}
scales:
  paper:
    description: "The paper's experiment: six factors and 39 examples, beside a 12-layer model trained on Shapes3D. It needs a GPU."
    config:
      tokenizer: {images: shapes3d, network: conv, steps: 10_000, lr: 5e-4}
      task:
        factors: {floor_hue: 10, wall_hue: 10, object_hue: 10, scale: 8, shape: 4, orientation: 15}
        pairs: 40
        sequences: 100_000
      model: {layers: 12, width: 128, activation: gelu_tanh, weight_std: 0.02, position_std: 0.02, input_std: 0.02}
      train: {steps: 39_100, batch: 128, lr: 1e-4, betas: [0.9, 0.999], precision: bf16}
      train.eval_every: 782  # an epoch
      train.test_sequences: 40_000
      probe: {every: 2, images: 32_768, sequences: 8192}
