"""The significance levels and decision thresholds of the diagnostic checks."""

# Each sample is reduced to about this many rows for the column and label-shift tests.
MAX_TEST_ROWS = 5000
# The label-shift test and novelty detection treat a category with fewer training rows as unseen.
MIN_CATEGORY_COUNT = 5

# A column has changed if its G-test rejects at this level, shared by all columns, and its total
# variation distance is at least this. Smaller changes are harmless, even if significant.
COLUMN_SIGNIFICANCE_LEVEL, MIN_COLUMN_DISTANCE = 0.005, 0.05
# A changed column is invalid if this fraction and this number of its values are, beyond the rate
# of missing values or unseen categories that the training rows predict.
MIN_INVALID_FRACTION, MIN_INVALID_ROWS = 0.2, 10
# A number is invalid if it is this many training ranges outside the training range. Any number
# outside the range is invalid if this fraction of the column is.
MIN_INVALID_RANGES, MIN_OUT_OF_RANGE_FRACTION = 3, 0.5
# A column is on another scale if one factor explains its quantiles to within this ratio, and the
# factor is large, or is moderate and takes this fraction of the values out of the training range.
MAX_SCALE_RATIO, LARGE_SCALE_FACTOR = 2, 8
MODERATE_SCALE_FACTOR, MIN_RESCALED_FRACTION = 1.5, 0.05
# It also is if it has moved beyond this tail of the training values with its spread intact. In both
# cases it must differ at this level from the training values that it spans, as no subgroup does.
OFFSET_TAIL, SUBGROUP_SIGNIFICANCE_LEVEL = 0.025, 0.05
# If more than this fraction of the columns has changed, the target has drifted as a whole.
MAX_CHANGED_FRACTION = 0.5

# The label-shift test rejects at this level and from this squared MMD, which is about what moving
# every feature by a tenth of its standard deviation gives.
SHIFT_SIGNIFICANCE_LEVEL, MIN_SHIFT_DISTANCE = 0.01, 0.003

# The target is tested, at this level overall, for an excess of rows in these tails of the
# training rows' novelty scores. Those rows alone must also fail the label-shift test.
NOVELTY_SIGNIFICANCE_LEVEL, NOVELTY_TAILS, MIN_NOVELTY_DISTANCE = 0.05, (0.01, 0.04, 0.12), 0.015
# Rows next to one class are marked if their excess is this many standard deviations.
MIN_CLASS_EXCESS = 2.5
# A larger fraction of novel rows is drift, and not a new class among known ones.
MAX_NOVEL_FRACTION = 0.6
# Novel rows are due to one column if it gives this fraction of their squared distances. They are a
# class if this fraction is nearer to another novel row than to the training rows.
MIN_COLUMN_CONTRIBUTION, MIN_CLUSTERED_FRACTION = 0.7, 0.4

# Complementary labels are biased if the test of uniform labels rejects at this level.
BIAS_SIGNIFICANCE_LEVEL = 0.01

# Training rows depend on their order if the fraction whose nearest neighbour is at most this many
# rows away exceeds chance by this much.
MAX_ADJACENT_OFFSET, MIN_ADJACENT_EXCESS = 5, 0.3
