# Raventós et al. (2023): how many training tasks does it take for a model to solve new ones?
# The settings and claims were chosen in pilots on seeds 100 to 103.
description: >
  Linear regression in 2 dimensions, on pools from one task to unlimited. The best predictor for a pool is its
  posterior mean, and the best for new tasks is ridge. Which of them does the model follow?
trainable: trainables.regression
config:
  task: {dim: 2, pairs: 8, prior: gaussian, noise: 0.1, replacement: true, references: true}
  model: {layers: 2, heads: 4, width: 32, dropout: 0, activation: gelu}
  model.weight_std: 0.15
  model.position_std: 0.3
  model.input_std: 0.2
  train: {steps: 2000, batch: 32, eval_every: 1000, clip: 1, betas: {value: [0.9, 0.99]}}
  train.lr: 3e-3
  train.warmup: 50
  train.schedule: cosine
  train.final_fraction: 0.1
sweep:
  task.pool: [1, 4, 16, 64, 256, all]
  seed: {range: 5}
report:
  values:  # above 0, the model is nearer to ridge than to the posterior
    pool_lean: {difference: [pool_posterior_distance, pool_ridge_distance]}
    new_lean: {difference: [new_posterior_distance, new_ridge_distance]}
  labels:
    task.pool: training tasks
    pool_loss: model
    pool_ridge_loss: ridge
    pool_posterior_loss: posterior mean
    new_loss: model
    new_ridge_loss: ridge
    new_posterior_loss: posterior mean
    pool_ridge_distance: to ridge
    pool_posterior_distance: to the posterior mean
    new_ridge_distance: to ridge
    new_posterior_distance: to the posterior mean
    pool_lean: on the pool's tasks
    new_lean: on new tasks
  figures:
    lean:
      title: Past the smallest pools, how much nearer the model is to ridge than to the posterior mean
      show: [pool_lean, new_lean]
      against: task.pool
      where: {task.pool: [16, 64, 256, all]}
      colour: metric
      y_label: nearer to ridge by
    pool_distance:
      title: On the pool's tasks, the model's distance to each predictor
      show: [pool_posterior_distance, pool_ridge_distance]
      against: task.pool
      colour: metric
      y_label: mean squared difference
    new_distance:
      title: On new tasks, the model's distance to each predictor
      show: [new_posterior_distance, new_ridge_distance]
      against: task.pool
      colour: metric
      y_label: mean squared difference
      log: y
    pool_loss:
      title: The loss on the pool's tasks
      show: [pool_posterior_loss, pool_ridge_loss, pool_loss]
      against: task.pool
      colour: metric
      y_label: mean squared error
    new_loss:
      title: The loss on new tasks
      show: [new_posterior_loss, new_ridge_loss, new_loss]
      against: task.pool
      colour: metric
      y_label: mean squared error
      log: y
  claims:
    few:
      says: With few tasks, the model is nearer to the pool's posterior than to ridge on new tasks
      of: new_lean
      where: {task.pool: [1, 4]}
      below: 0
    many:
      says: With many, it is nearer to ridge
      of: new_lean
      where: {task.pool: [64, 256]}
      above: 0
    own_tasks:
      says: It is then nearer to ridge even on the pool's own tasks, where the posterior is better
      of: pool_lean
      where: {task.pool: [64, 256]}
      above: 0
    new_tasks:
      says: The loss on new tasks falls as the pool grows
      of: new_loss
      falls: task.pool
