# Fu et al. (2024), Figure 5B: a small model with mixing matches a larger one without.
description: >
  A laptop-sized experiment: rendered images, three hues of four values, and four sizes far under the paper's.
  --scale paper is the paper's.
trainable: trainables.hidden_factor
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3, beta: 0.1}
  task:
    factors: {floor_hue: 4, wall_hue: 4, object_hue: 4, scale: 0, shape: 0, orientation: 0}
    pairs: 16
    sequences: null
  model: {weight_std: 0.08, position_std: 0.1, input_std: 0.15}
  train: {steps: 2000, batch: 32, lr: 1e-3, eval_every: 50, test_sequences: 512}
  probe: {every: 40, images: 2048, sequences: 1024}
sweep:
  size:
    arms:
      2x16: {model: {layers: 2, heads: 2, width: 16}}
      2x24: {model: {layers: 2, heads: 2, width: 24}}
      2x32: {model: {layers: 2, heads: 4, width: 32}}
      2x48: {model: {layers: 2, heads: 4, width: 48}}
  task.fixed_share: [0, 0.5]
  seed: {range: 5}
report:
  labels: {task.fixed_share: fixed share, flops: training FLOPs}
  values:
    final_accuracy: {mean: accuracy, last: 250}
  figures:
    accuracy:
      title: "Figure 5B, bottom: each size without and with mixing"
      curves: accuracy
      columns: task.fixed_share
      lines: {chance: chance}
    parameters:
      title: The final accuracy against the true number of parameters
      show: final_accuracy
      against: parameters
      log: x
      lines: {chance: chance}
    compute:
      title: The same against the compute used
      show: final_accuracy
      against: flops
      log: x
      lines: {chance: chance}
  claims:
    size: {says: Larger models end more accurate, of: final_accuracy, grows: size}
    mixing:
      says: Mixing raises the final accuracy
      of: final_accuracy
      higher: {task.fixed_share: 0.5}
      than: {task.fixed_share: 0}
    matches:
      says: A smaller model with mixing does as well as a larger one without
      of: final_accuracy
      alike: {size: 2x32, task.fixed_share: 0.5}
      to: {size: 2x48, task.fixed_share: 0}
      within: 0.1
scales:
  paper:
    description: "The paper's experiment: Shapes3D, six factors, the sizes of Table 1 and 50 epochs. It needs a GPU."
    config:
      tokenizer: {images: shapes3d, network: conv, steps: 10_000, lr: 5e-4, beta: 1}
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
    sweep:
      size:
        arms:
          3x16: {model: {layers: 3, heads: 2, width: 16}}
          6x32: {model: {layers: 6, heads: 2, width: 32}}
          6x64: {model: {layers: 6, heads: 4, width: 64}}
          12x128: {model: {layers: 12, heads: 4, width: 128}}
    report.claims.matches: {alike.size: 6x32, to.size: 6x64}
