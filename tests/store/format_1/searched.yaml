trainable: counter.py
sweep:
  rate: {uniform: [1, 2]}
search: {method: tpe, trials: 2, metric: loss}
