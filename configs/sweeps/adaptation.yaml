# Adapting the LM first and augmenting the notes, each on and off. Add text.glossary and augment.swaps for synonyms.
recipe: emr-study
adapt: adapt-notes
cases:
  neither: {text.adapter: null}
  adapted: {}
  augmented: {text.adapter: null, augment.reorder: 0.5, model.modality_dropout: 0.1}
  both: {augment.reorder: 0.5, model.modality_dropout: 0.1}
grid: {split.seed: [0, 1, 2, 3, 4]}
