"""The bars that verdicts turn on. They were set together, by `benchmarks/run calibration`: run it after any change.

An alarm needs a p-value under its check's level and a size that matters. Each level covers all the patterns that its
check tries, and together they keep false alarms near 2%.
"""

CURVE_LEVEL, SPREAD_LEVEL, SERIAL_LEVEL, SHAPE_LEVEL, OUTLIER_LEVEL = 0.006, 0.014, 0.004, 0.007, 0.005
HINT_LEVEL = 0.05  # worth a mention, though not an alarm

# With fewer residual degrees of freedom a large fault often goes unseen, so finding none proves nothing.
ENOUGH_DF, ENOUGH_DF_FOR_SERIAL, ENOUGH_DF_FOR_SPREAD, ENOUGH_DF_FOR_SHAPE = 20, 30, 40, 40
ENOUGH_DF_FOR_COEFFICIENTS = 50  # from which estimates are near normal, whatever the errors

SAMPLE_ROWS = 5000  # enough to see any fault of a size that matters
RUN = 4  # neighbouring rows are drawn together, so that the sample shows serial correlation
MOST_DRAWN_TOGETHER = 100  # the mean rows in a level of a fixed effect, for whole levels to be drawn
EXTREME_ROWS = 25  # kept of each kind: Cook's distance, residual, leverage. More outliers are long tails

LEAST_CURVE = 0.1  # the root mean square of a departure that matters, in standard deviations of the noise
CURVE_CHANCES = {"square": 0.4, "wiggle": 0.2, "interaction": 0.25, "fitted": 0.15}  # each kind's share of the level
CURVE_CHANCES |= {"season": 0.2, "step": 0.2}
SEASONS, FEWEST_BESIDE_STEP = (4, 7, 12, 24, 52), 5  # customary periods; and rows, on either side
SPLINE_DFS, ROWS_PER_SPLINE_DF = (3, 4, 6, 9, 12), 8
MOST_BENT, MOST_CROSSED, MOST_CROSSED_COLUMNS, MOST_CROSSED_GROUPS = 16, 10, 24, 12  # these bound the search's cost
MOST_CONFIRMED = 3  # the clearest few candidates get the costlier, robust test
PLAIN_GAIN = 15.0  # in the information criterion: a curve that no weighting explains away
CHANCE_GAIN = 8.0  # in chi-squared: how much better a wrong curve may fit the other rows by chance
EXTRAPOLATION_DOUBT = 0.6  # the share of a fitted curve's bend that may be wrong at a far-out row

# A remedy should leave no hint of a curve, so its levels are looser than an alarm's.
ADDING_LEVEL, LEFTOVER_LEVEL, MOST_ADDITIONS = 0.01, 0.3, 4
NEGLIGIBLE = 0.004  # a share of the squared error that is not worth a more complicated formula
CLEARLY_WORSE = 6.0  # in twice the log-likelihood
LEAST_RANGE_FOR_LOG = 1.5  # over a narrower range, a logarithm is nearly a straight line

WORTH_A_TERM = 0.03  # the share of the squared error that a term must remove, to be offered beside another change
WILD_TAIL = 6.0  # a predictor's range, over that of its middle 90%
WRONG_SCALE = 0.5  # the gain per row, in twice the log-likelihood, at which logarithms come before any outlier
# A new formula must cut the error on rows left out by one of these shares, and by its number of standard errors.
HELD_OUT_GAINS = ((0.06, 0.5), (0.03, 2.0), (0.0, 3.0))
# Its error over the old one's may reach these: for a logarithm that leaves no fault, and with the furthest rows out.
PRICE_OF_A_LOG, FAR_OUT_RATIO = 1.015, 1.1

LEAST_UNEVENNESS = 0.09  # the standard deviation of the logarithm of the spread: a fan of about 1.4
FEWEST_FOR_PROFILE, FEWEST_PER_LEVEL, ROWS_PER_KNOT = 10, 5, 25  # a spread from fewer rows is mostly noise
MOST_PROFILES, KNOT_COUNTS, KNOT_PENALTY = 4, (2, 3, 5, 9), 5.0
RANGE_LEVEL = 0.02  # for a prediction range to leave the textbook's, in its width or its shape
FEWEST_FOR_TAILS, ROWS_PER_TAIL_KNOT, MOST_TAIL_KNOTS = 50, 100, 12  # residuals, for their own quantiles to set a range

LEAST_CORRELATION, FEWEST_PAIRS = 0.1, 5  # such a correlation changes a standard error by up to a tenth
FEWEST_GROUPS, MOST_UNUSED_VALUES = 10, 2_000_000  # that can be clusters; and values read to look for them
LEAST_RETURN = 24.0  # n(1 − correlation) is under this, and 6 more per predictor, for 99% of unrelated random walks

# t errors on 7 degrees of freedom fall about this short of Shapiro and Wilk's W of 1, and of Geary's normal ratio.
LEAST_SHORTFALL, LEAST_TAIL_SHORTFALL = 0.015, 0.035
TAIL_CHANCE = 0.7  # the share of the level that goes to Geary's test
WILD = 5.5  # standard deviations, which no normal sample of this size reaches
FEWEST_DF_FOR_SHAPE = 10  # in fewer, residuals look normal whatever the errors
TAIL_HINT_LEVEL, PLAIN_TAILS = 0.02, 1000  # past so many rows, long tails show without their far end
LEAST_PILE, LEAST_IMPOSSIBLE = 0.08, 0.02  # shares: of the rows at a limit, and of the fitted values beyond it

MOST_INFLATION = 10.0  # the customary bar, at which an interval is about 3 times as wide
FEWEST_DF_FOR_OVERLAP = 5  # in fewer rows, how predictors go together is an accident of the sample

DOMINANT = 3.0  # about a Cook's distance
OUTWEIGHING, LONE_LEVERAGE = 0.6, 0.99  # leverages: at the second, no other row can contradict it
APART = 2.0  # times the leverage of any other row
LEAST_STRAY = 6.0  # standard deviations
# Beside normal residuals and beside long-tailed ones: how many times further out than the next row a stray lies, and
# by how many standard errors a row must move the fit.
STRAY_GAP, LEAST_PULL = (1.8, 4.0), (2.0, 3.0)
MOST_OUTLIERS, MOST_TRIMMED_RANK = 400, 50  # these bound the cost of looking for a clump
NOTABLE_MOVE = 1.0  # standard errors


def alarm_level(level: float, df: int) -> float:
    """The p-value that an alarm must beat. In few rows the tests are rough, so the fault must be more glaring."""
    return level if df >= ENOUGH_DF else level * 0.6 if df >= 8 else level / 5
