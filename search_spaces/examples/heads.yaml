# An analysis of induction.yaml's kept weights. Once that has run, this trains nothing.
# The claims were chosen from pilots on seeds 101 to 103, and `absent` from what even attention scores.
description: >
  When does an induction head form, and does the model depend on it?
trainable: heads.py
needs:
  model: {from: induction.yaml}
report:
  values:
    first_score: {at: induction_score, step: 1}
    ablation_cost: {difference: [ablated_loss, intact_loss]}
  labels: {model.layers: layers}
  figures:
    heads:
      title: The best head's attention to the token after the earlier copy, and to the previous token
      curves: [induction_score, previous_token_score]
      colour: model.layers
      log: x
    ablation:
      title: The loss, with and without the best induction head
      curves: [intact_loss, ablated_loss]
      colour: metric
      columns: model.layers
      y_label: loss
      log: x
  claims:
    absent:
      says: After one step, no head gives the token after the earlier copy a fifth of its attention
      of: first_score
      below: 0.2
    forms:
      says: With two layers, one ends by giving it over 80%
      of: induction_score
      where: {model.layers: 2}
      above: 0.8
    one_layer:
      says: With one layer, none gives it half
      of: induction_score
      where: {model.layers: 1}
      below: 0.5
    used:
      says: Ablating that head raises the two-layer model's loss by over 0.3
      of: ablation_cost
      where: {model.layers: 2}
      above: 0.3
