# Fu et al. (2024), Figure 9: layers built by hand on a perfect weights component, beside a trained model.
description: >
  A laptop-sized experiment: three hues of four values, beside the mixed arm of remedies.
  --scale paper is the paper's.
trainable: trainables.construction
config:
  tokenizer: {images: rendered, network: mlp, steps: 1500, lr: 2e-3, beta: 0.1}
  task:
    factors: {floor_hue: 4, wall_hue: 4, object_hue: 4, scale: 0, shape: 0, orientation: 0}
    pairs: 16
    sequences: null
  model: {layers: 2, heads: 4, width: 48, weight_std: 0.08, position_std: 0.1, input_std: 0.15}
  train: {steps: 2500, batch: 32, lr: 1e-3, eval_every: 50, test_sequences: 512}
  probe: {every: 10, images: 2048, sequences: 1024}
  task.fixed_share: 0.5
sweep:
  seed: {range: 5}
report:
  labels:
    construction_by_examples: construction
    published_by_examples: published formula
    trained_by_examples: trained model
  values:
    lead: {difference: [construction_by_examples, trained_by_examples]}
    shortfall: {difference: [bayes_by_examples, construction_by_examples]}
  figures:
    accuracy:
      title: "Figure 9: accuracy by the number of examples"
      curves: [construction_by_examples, published_by_examples, trained_by_examples]
      colour: metric
      y_label: accuracy
      lines: {Bayes: bayes_by_examples, chance: chance}
  claims:
    matches: {says: The construction is at least as accurate as the trained model, of: lead, above: -0.02}
    optimal: {says: It comes within 0.05 of the Bayes predictor, of: shortfall, below: 0.05}
scales:
  paper:
    description: "The paper's experiment: six factors and 39 examples, beside a 12-layer model trained on Shapes3D. It needs a GPU."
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
