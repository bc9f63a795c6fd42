# The hybrid fusion paper's comparison on NEISS: tables alone, text alone, late and hybrid fusion.
recipe: neiss-paper
settings: {model.blend: 0, text.fields: null}
grid: {model.fusion: [tables, text, late, hybrid], split.seed: [0, 1, 2, 3, 4]}
