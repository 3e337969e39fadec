trainable: counter.py
config: {parent: 3}
sweep:
  how:
    arms:
      slow: {rate: 1}
      fast: {rate: 3}
      diverging: {fault: diverge}
      raising: {fault: raise}
keep: [5]
stop: {metric: loss, goal: max, target: 45}
