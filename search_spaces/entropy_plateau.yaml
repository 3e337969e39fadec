# Fu et al. (2024), Figures 3 and 4: the plateau grows with the task's entropy, while the weights score falls.
description: >
  A laptop-sized version of the experiment: rendered images, four factors of four values, and a 2-layer model.
  --scale paper is the paper's.
trainable: trainables.hidden_factor
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3}
  task:
    factors: {floor_hue: 4, wall_hue: 0, object_hue: 4, scale: 4, shape: 4, orientation: 0}
    pairs: 10
    sequences: null
  model: {layers: 2, heads: 4, width: 48, weight_std: 0.08, position_std: 0.1, input_std: 0.08}
  train: {steps: 2500, batch: 48, lr: 2e-3, eval_every: 50, test_sequences: 512}
  probe: {every: 10, images: 2048, sequences: 1024}
sweep:
  task.mappings: [1, 4, 16, 256, all]
  seed: {range: 3}
