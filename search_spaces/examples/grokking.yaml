# Power et al. (2022): grokking, and how weight decay shortens it.
# The settings and claims were chosen in pilots on seeds 100 and 101, which are not among those below.
description: >
  A laptop-sized experiment: an MLP learns addition modulo 29 from 70% of the table.
  The paper's model is a transformer, and its modulus 97.
trainable: grokking.py
config:
  modulus: 29
  train_share: 0.7
  width: 128
  train: {steps: 8000, batch: 256, lr: 1e-2, betas: [0.9, 0.98], log_every: 50}
  train.eval_every: {log: 60, every: 100}
sweep:
  train.weight_decay: [0, 0.1, 0.2, 0.4]
  seed: {range: 5}
report:
  labels: {train.weight_decay: weight decay}
  values:
    steps_to_fit: {crossing: {metric: train_accuracy, above: 0.95, lasting: 3}}
    steps_to_generalise: {crossing: {metric: test_accuracy, above: 0.95, lasting: 3}}
    delay: {difference: [steps_to_generalise, steps_to_fit]}
  figures:
    grokking:
      title: The training set is fitted long before the test set
      curves: [train_accuracy, test_accuracy]
      colour: metric
      columns: train.weight_decay
      log: x
    delay:
      title: Steps from 95% training accuracy to 95% test accuracy
      show: delay
      against: train.weight_decay
  claims:
    fit: {says: The training set is fitted within 200 steps, of: steps_to_fit, below: 200}
    delay: {says: "The test set follows over 1,000 steps later, if at all", of: delay, above: 1000}
    decay: {says: More weight decay shortens the delay, of: delay, falls: train.weight_decay}
    grokking:
      says: With weight decay, the network generalises in the end
      of: test_accuracy
      above: 0.95
      where: {train.weight_decay: [0.1, 0.2, 0.4]}
