# A task of one's own (induction.py). heads.yaml then analyses the weights that this keeps.
# The settings and claims were chosen in pilots on seeds 100 to 103.
description: >
  A random string repeats with a period that varies. One layer can't look up what followed a token, and two can.
trainable: induction.py
config:
  model: {heads: 2, width: 32, weight_std: 0.1}
  train: {steps: 600, batch: 32, lr: 2e-3, eval_every: 20, test_sequences: 512}
sweep:
  model.layers: [1, 2]
  seed: {range: 5}
keep: {log: 24}
report:
  labels: {model.layers: layers, probe_score: previous-token probe}
  figures:
    learning:
      title: On the tokens that repeat
      curves: [test_loss, accuracy, probe_score]
      colour: model.layers
  claims:
    solved:
      says: Two layers predict over 95% of the repeated tokens
      of: accuracy
      where: {model.layers: 2}
      above: 0.95
    depth:
      says: One layer has over 10 times their loss
      of: test_loss
      higher: {model.layers: 1}
      than: {model.layers: 2}
      times: 10
