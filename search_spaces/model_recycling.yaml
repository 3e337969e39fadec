# Smith et al. (2024), Figure 2: which parts of a trained model remove the plateau for a new one?
description: >
  A laptop-sized experiment: 5 dimensions, 12 pairs and a 4-layer model. --scale paper is the paper's.
trainable: trainables.regression
config:
  task: {dim: 5, pairs: 12}
  model: {layers: 4, heads: 4, width: 32, dropout: 0}
  train: {steps: 2000, batch: 32, lr: 1e-3, eval_every: 250, test_sequences: 256}
  transfer.donor.train.steps: 2000  # pinned, so that a longer run keeps its donors and continues
sweep:
  transfer.order: [input, output]
  transfer.depth: [0, 1, 3]  # 0 is the original model, and the donor of the rest
  transfer.freeze: [false, true]
  seed: {range: 5}
report:
  labels: {plateau_steps: plateau length (steps), transfer.depth: components, train_loss: training loss}
  figures:
    loss:
      title: "Figure 2: the training loss, by the components taken from each end"
      curves: train_loss
      rows: transfer.order
      columns: transfer.freeze
      colour: transfer.depth
      until: 2000
    plateau:
      title: The plateau's length, against the components taken
      show: plateau_steps
      against: transfer.depth
      colour: transfer.order
      columns: transfer.freeze
    positions:
      title: The original model's loss on new tasks, by position
      curves: loss_by_position
      where: {transfer: {order: input, depth: 0, freeze: false}}
      lines: {least squares: least_squares_by_position, ridge: ridge_by_position}
  claims:
    plateau:
      says: The original has a plateau of over 500 steps
      of: plateau_steps
      where: {transfer: {order: input, depth: 0, freeze: false}}
      above: 500
    removed:
      says: The embeddings and the first two layers remove it
      of: plateau_steps
      where: {transfer.order: input}
      lower: {transfer.depth: 3}
      than: {transfer.depth: 0}
      times: 10
    late_layers:
      says: As many components from the output side leave a longer one
      of: plateau_steps
      where: {transfer.depth: 3}
      higher: {transfer.order: output}
      than: {transfer.order: input}
    freezing:
      says: In input order, freezing barely matters
      of: plateau_steps
      where: {transfer.order: input, transfer.depth: 3}
      alike: {transfer.freeze: true}
      to: {transfer.freeze: false}
      within: 150
scales:
  paper:
    description: "The paper's experiment: 10 dimensions, 50 pairs, a 10-layer model, 10,000 steps. It needs a GPU."
    config:
      task: {dim: 10, pairs: 50}
      model: {layers: 10, heads: 8, width: 128, dropout: 0.1}
      train: {steps: 10_000, batch: 100, lr: 3e-4, eval_every: 100, test_sequences: 1000, precision: bf16}
      transfer.donor.train.steps: 10_000
      seed: 0
    sweep:
      transfer.depth: {range: 12}
