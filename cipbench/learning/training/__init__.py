"""The one training loop: `trainer` spends a budget on `step`s, which a `team` shares out."""
