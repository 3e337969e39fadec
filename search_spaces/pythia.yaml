# Fu et al. (2024), Figure 1B: WordSelection across a language model's checkpoints.
description: >
  A laptop-sized experiment: three small Pythias, fully trained, with and without examples.
  --scale paper goes through the checkpoints of the largest.
trainable: trainables.pythia
sweep:
  model.name: [EleutherAI/pythia-14m, EleutherAI/pythia-70m, EleutherAI/pythia-160m]
  model.revision: [main]  # on the hub, also step0, step1000 and so on
  task.examples: [0, 4]
  seed: {range: 5}
report:
  labels: {choice_accuracy: best of the four words, model.name: model}
  figures:
    accuracy:
      title: WordSelection, by model
      show: [accuracy, choice_accuracy]
      against: model.name
      lines: {copying any word: chance}
  claims:
    examples:
      says: Examples raise the accuracy
      of: accuracy
      higher: {task.examples: 4}
      than: {task.examples: 0}
    escapes:
      says: The model does better than copying any word
      of: accuracy
      where: {task.examples: 4}
      above: 0.25
scales:
  paper:
    description: "The paper's experiment: Pythia 12B every 10,000 steps. It downloads 24 GB for each, and needs a GPU."
    config: {model.name: EleutherAI/pythia-12b, task.examples: 4, precision: bf16, seed: 0}
    sweep:
      model.revision: [step0, step10000, step20000, step30000, step40000, step50000, step60000, step70000,
                       step80000, step90000, step100000, step110000, step120000, step130000, step140000]
    report:
      figures.accuracy: {title: "Figure 1B: WordSelection through training", against: checkpoint_step}
      claims:
        examples: null
        escapes: null
        grows: {says: Accuracy grows with training, of: accuracy, grows: model.revision}
