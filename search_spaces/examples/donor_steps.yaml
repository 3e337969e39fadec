# Model recycling (Smith et al., 2024) from a donor that is still training.
# The settings and claims were chosen in pilots on seeds 100 and 101.
description: >
  A new model takes the embeddings and first two layers of model_recycling's laptop-sized original,
  as they were at five steps of its training. When do they become worth taking?
trainable: trainables.regression
config:
  task: {dim: 5, pairs: 12}
  model: {layers: 4, heads: 4, width: 32, dropout: 0}
  train: {steps: 400, batch: 32, lr: 1e-3, eval_every: 250, test_sequences: 256}
  transfer: {order: input, depth: 3, donor.train.steps: 2000}
sweep:
  transfer.donor_step: [0, 500, 1000, 1500, 2000]
  seed: {range: 5}
report:
  labels: {plateau_steps: plateau length (steps), transfer.donor_step: donor's step, train_loss: training loss}
  figures:
    plateau:
      title: The recipient's plateau, against the step at which its donor was taken
      show: plateau_steps
      against: transfer.donor_step
    loss:
      title: The recipient's training loss
      curves: train_loss
      colour: transfer.donor_step
  claims:
    falls:
      says: The later the donor is taken, the shorter the plateau
      of: plateau_steps
      falls: transfer.donor_step
    early:
      says: Layers from step 500, within the donor's own plateau, leave one of over 300 steps
      of: plateau_steps
      where: {transfer.donor_step: 500}
      above: 300
    late:
      says: Layers from step 2,000 leave one under a fifth as long as untrained layers do
      of: plateau_steps
      lower: {transfer.donor_step: 2000}
      than: {transfer.donor_step: 0}
      times: 5
