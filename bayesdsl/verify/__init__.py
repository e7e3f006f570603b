"""Proving or refuting a spec's `expectations` about a trained model.

An expectation is split into goals, such as "P(yes) is at least 0.5" (`goals`), and a claim is one goal over a
set of rows (`claim`). That set is given by a *domain* for each column: what `given` allows, within what
training saw (`domains`, `conditions`). Each domain is *partitioned* into cells, which are single values or
ranges (`partition`).

A Naive Bayes score is a sum of terms that each read a few columns, so *bounds* on each term over the cells of
its own columns add up to a bound on the whole score (`factor_bounds`, `sparse_bounds`). They are gathered
into tables over a *region*, which is some of the cells of each column (`relaxation`). *Dual decomposition*
tightens the tables and drops the cells that they clear (`dual_decomposition`). *Branch and bound* picks a
cell for one column after another, and drops every branch whose bound already satisfies the goal
(`elimination`).

A combination of cells that survives is a suspect. The real model scores a row from it: either that row is a
counterexample, or the suspect's ranges are cut finer and the search is repeated. A region that takes too long
is split (`proof`). The claim is proved when no suspect is left but single rows that the model has cleared.

*Local search* looks for a counterexample by hill climbing from the worst suspects, and again if the proof
gives up (`local_search`). It can refute a claim but never prove one. A counterexample is rounded and cut down
to the columns that matter before it is shown (`counterexamples`).

Start reading at `expectations`, which runs these steps in order.
"""
