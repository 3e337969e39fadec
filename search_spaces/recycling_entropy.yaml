# Neither paper asked: does recycling a model that was trained on the fixed mapping break the entropy plateau?
description: >
  A laptop-sized experiment: rendered images, four factors of four values, and 2-layer models.
  --scale paper has the plateau paper's task and sizes.
trainable: trainables.hidden_factor
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3}
  task:
    factors: {floor_hue: 4, wall_hue: 0, object_hue: 4, scale: 4, shape: 4, orientation: 0}
    pairs: 16
    sequences: null
  model: {layers: 2, heads: 4, weight_std: 0.08, position_std: 0.1, input_std: 0.3}
  train: {steps: 1500, batch: 32, lr: 1e-3, eval_every: 50, test_sequences: 512}
  probe: {every: 30, images: 2048, sequences: 1024}
  transfer.donor: {task.mappings: 1, train.steps: 1000}
sweep:
  model.width: [32, 48]
  task.mappings: [8, all]
  transfer.order: [input, output]
  transfer.depth: [0, 2]  # 0 starts from nothing
  transfer.freeze: [false, true]
  seed: {range: 3}
report:
  labels: {plateau_steps: plateau length (steps), transfer.depth: components}
  figures:
    accuracy:
      title: Accuracy, from a donor that was trained on the fixed mapping
      curves: accuracy
      rows: task.mappings
      columns: model.width
      colour: [transfer.depth, transfer.order, transfer.freeze]
      lines: {chance: chance}
    plateau:
      title: The plateau's length
      show: plateau_steps
      against: transfer.depth
      rows: task.mappings
      columns: model.width
  claims:
    shortens:
      says: Recycling shortens the plateau
      of: plateau_steps
      lower: {transfer.depth: 2}
      than: {transfer.depth: 0}
scales:
  paper:
    description: "The plateau paper's task on Shapes3D, at two of its sizes, for 50 epochs. It needs a GPU."
    config:
      tokenizer: {images: shapes3d, network: conv, steps: 10_000, lr: 5e-4}
      task:
        factors: {floor_hue: 10, wall_hue: 10, object_hue: 10, scale: 8, shape: 4, orientation: 15}
        pairs: 40
        sequences: 100_000
      model: {activation: gelu_tanh, weight_std: 0.02, position_std: 0.02, input_std: 0.02}
      train: {steps: 39_100, batch: 128, lr: 1e-4, precision: bf16}
      train.eval_every: 782  # an epoch
      train.test_sequences: 40_000
      train.eval_sequences: 4096  # but for the last evaluation
      probe: {every: 2, images: 32_768, sequences: 8192}
      transfer.donor.train.steps: 15_640  # 20 epochs
    sweep:
      model.width: null
      size:
        arms:
          6x64: {model: {layers: 6, width: 64}}
          12x128: {model: {layers: 12, width: 128}}
      task.mappings: [16, 1024, all]
      transfer.depth: [0, 3]
    report.figures: {accuracy.columns: size, plateau.columns: size}
    report.claims.shortens.lower.transfer.depth: 3
