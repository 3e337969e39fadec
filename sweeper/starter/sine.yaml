trainable: sine.py
config:                       # fixed values
  train: {steps: 500, batch: 64, eval_every: 50}
sweep:                        # axes, crossed
  train.lr: [1e-3, 1e-2, 1e-1]
  width: [8, 32]
  seed: {range: 3}
report:
  claims:
    rate:
      says: A rate of 0.01 ends lower than one of 0.001
      of: test_loss
      lower: {train.lr: 1e-2}
      than: {train.lr: 1e-3}

# To search in place of a grid, make train.lr {log_uniform: [1e-4, 1]}, and add:
# search: {method: tpe, trials: 30, metric: test_loss}
# stop: {patience: 200}
