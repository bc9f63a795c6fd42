"""From notes to chunks of tokens, and from chunks to the language model's input."""
