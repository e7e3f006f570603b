"""Every stated limit. docs/limits.md lists them for users."""

SPEC_BYTES = 2_000_000
SPEC_DEPTH = 20
SPEC_NODES = 200_000
SPEC_CHARACTERS = 10_000_000
FEATURES = 10_000
# Of one derived column. Nesting and parts count the earlier derived columns that it reads.
EXPRESSION_CHARACTERS = 2_000
EXPRESSION_DEPTH = 60
EXPRESSION_PARTS = 500
CLASSES = 10_000
# Past this many labels, a target of fractional numbers is taken for a measurement.
FRACTIONAL_CLASSES = 20
LEVELS = 10_000_000
VOCABULARY = 50_000_000
COUNT_COLUMNS = 2_100_000
NGRAM = 8
# Tokens times the longest n-gram, in one cell.
CELL_TOKENS = 5_000_000
# Dicts and lists within each other, in one cell of Python objects. What lies deeper cannot be read.
CELL_DEPTH = 20
BINS = 4_096
# Levels or words times classes, in one feature's table of likelihoods.
TABLE_CELLS = 500_000_000
# Columns of one multivariate gaussian, and their square times the classes.
GROUP_COLUMNS = 500
COVARIANCES = 20_000_000
# The same for one that reads a column of arrays.
ARRAY_WIDTH = 4_096
ARRAY_COVARIANCES = 64_000_000
# Features times classes, where a multivariate gaussian counts as the square of its columns.
CLASS_STATISTICS = 40_000_000
PARENTS = 3
# Combinations of a feature's levels with its parents', times classes.
# Only the combinations that occur are held. A double must be able to number them all exactly.
COMBINATIONS = 10**15
SMOOTHED_COUNTS = 20_000_000
LISTED_COMBINATIONS = 20_000_000
SPAN = 100
MODEL_BYTES = 4_000_000_000
NUMBER = 1e100
SMOOTHING = 1e12
FEATURE_WEIGHT = 1e6
OFFSET = 1e6
RECORD_CHARACTERS = 64_000_000
# What a zip, or a gzip of anything but text, may write to the scratch folder.
UNPACKED_BYTES = 2_000_000_000
PACKING_LAYERS = 3
TITLE_LINES = 100
FOLDS = 1_000
# Values of `by`, and those times the classes, for every FEW_FOLDS folds.
SEGMENTS = 1_000
SEGMENT_CLASSES = 200_000
# What is held: the rows times the columns of a ranked list, and the rows that two models differ on.
RANKED_CELLS = 20_000_000
CHANGED_ROWS = 1_000_000
# `drift` estimates the shares of at most so many classes.
ESTIMATED_CLASSES = 200
SCORECARD_ROWS = 100_000
# Writing Parquet holds a row group, and an index of every column of every group. This bounds both.
PARQUET_ROWS_BY_COLUMNS_SQUARED = 1_100_000_000_000
# Every fold has a model of its own. Past FEW_FOLDS, they may hold this many numbers between them.
FEW_FOLDS = 10
FOLD_NUMBERS = 60_000_000
# `parameters` and `explain` repeat each row for every class. Past FEW_CLASSES, they give this many rows.
FEW_CLASSES = 20
RESULT_ROWS = 10_000_000
# `show --feature` holds only a few of them at a time.
PRINTED_ROWS = 50_000_000
# Costs are a square table of the classes.
COSTED_CLASSES = 2_000
# The laws are solved in exact arithmetic, so they are tried on no more of a spec or a cell than this.
LAW_FEATURES = 24
LAW_CLASSES = 30
LAW_LIST = 100
LAW_ARRAY = 3
LAW_CHARACTERS = 500
EXPECTATION_FEATURES = 200
# A workbook is read whole. Cells count from A1 to the last row and column in use on each sheet.
# None is written that could not be read back.
WORKBOOK_CELLS = 10_000_000
WORKBOOK_BYTES = 500_000_000
WORKBOOK_TEXT_BYTES = 200_000_000
MERGED_RANGES = 1_000_000
# Numbers, levels and words in an exported query: about 100 MB of text.
SQL_CONSTANTS = 3_000_000
# Likelihoods of features with parents, which are packed in arrays: about 200 MB more.
SQL_COMBINATIONS = 10_000_000

# The related lists or texts of one column that a block of main rows sees. Many main rows of one busy key each
# see all of its text, which is the only way in which a join can grow with the square.
JOINED_BYTES = 20_000_000_000

# The steps × rows × classes of one call of `effects`, and the lines of its result for a pair of columns.
EFFECT_SCORES = 1_000_000_000
PAIR_EFFECTS = 1_000_000
