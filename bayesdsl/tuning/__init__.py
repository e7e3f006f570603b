"""Writing a first spec for a table (`inference`), and searching for a better one (`tune`).

`tune` proceeds in four steps, and scores every term on rows that did not count toward it:

1. `search` fits ever richer models: options for the declared features (`options`), terms over several
   numbers (`numeric_terms`), and features with parents (`parents`, `screening`). `weights` weighs them.
2. `nested_search` repeats that search without each of a few folds, which `held_out` then scores.
3. `stacking` mixes the models in the shares that those folds favour.
4. `pruning` cuts the mix down size by size, and `writing` writes the chosen size as a spec.
"""
