# Does a wider model want a lower learning rate? Nothing here is rescaled with width.
# The settings and claims were chosen in pilots on seeds 100 to 102.
description: >
  Three widths on the task of induction.py, each at six peak rates, with a warm-up and a cosine schedule.
trainable: induction.py
config:
  model: {layers: 2, heads: 2, weight_std: 0.1}
  train: {steps: 300, batch: 32, warmup: 30, schedule: cosine, eval_every: 300, test_sequences: 512}
sweep:
  model.width: [16, 32, 64]
  train.lr: [1e-3, 2e-3, 4e-3, 8e-3, 16e-3, 32e-3]
  seed: {range: 5}
report:
  values:
    best_lr: {best_at: test_loss, along: train.lr, goal: min}
  labels: {train.lr: peak learning rate, model.width: width, best_lr: best peak learning rate}
  figures:
    loss:
      title: The final test loss, against the learning rate
      show: test_loss
      against: train.lr
      colour: model.width
      log: [x, y]
    best:
      title: The best learning rate of each seed
      show: best_lr
      against: model.width
      log: [x, y]
  claims:
    falls:
      says: The best learning rate falls with width
      of: best_lr
      falls: model.width
    transfer:
      says: The narrow model's is over 1.5 times the wide one's
      of: best_lr
      higher: {model.width: 16}
      than: {model.width: 64}
      times: 1.5
