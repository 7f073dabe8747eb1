"""Every size limit. Input past one is refused at once, with a message that states it.

Modules read them as ``limits.NAME``, so that a test can lower one in one place.
"""

# Models
# Groups times columns, in between and random effects fits.
MAX_GROUP_MEANS = 2**28
# Formulas times levels in one call, and coefficients in one covariance across models.
MAX_MODELS, MAX_JOINT_COEFFICIENTS = 10_000, 4_096

# Formulas and designs
MAX_FORMULA_LENGTH = 100_000
MAX_FORMULA_DEPTH = 60
MAX_FORMULA_TERMS = 5_000
MAX_VARYING_SLOPES = 20
MAX_POLYNOMIAL_DEGREE = 25
MAX_SPLINE_COLUMNS, MAX_SPLINE_DEGREE = 200, 10
MAX_LAG_DISTANCE = 1_000_000
# Calls of center(), scale(), mean() and sd() inside one such call, itself included.
MAX_STATEFUL_CALLS = 3
# Columns of a design, and levels of a factor.
MAX_DESIGN_COLUMNS = 5_000
# The sum of the frequency weights, which a float64 must hold exactly.
MAX_OBSERVATIONS = 2**53
# The largest absolute value of a variable. Robust standard errors take its fourth power.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-60, 1e60

# Data sources
# Rows in one chunk, whose indices and codes take 32 bits.
MAX_ROWS = 2_000_000_000
# Bytes loaded from files or queries for an operation that needs all rows in memory.
MAX_LOAD_BYTES = 2**32

# Post-estimation
# Base slopes times groups of controls, in Gelbach's decomposition.
MAX_CONTRIBUTIONS = 5_000
# Slopes and contrasts times the combinations of `at`, and that times the groups of `by` and the design's columns.
MAX_SLOPE_SCENARIOS = 100_000
MAX_SLOPE_VALUES = 50_000_000
# Margins that depend on different absorbed effects, and the values of the design that their pass builds.
MAX_EFFECT_GRADIENTS = 2_000
MAX_MARGIN_VALUES = 2e10
# Pairwise comparisons. Each of Tukey's p-values is a numerical integral.
MAX_COMPARISONS = 100_000
MAX_TUKEY_COMPARISONS = 1_225
# In a plot of margins or slopes.
MAX_PLOTTED_ESTIMATES = 2_000
MAX_PLOTTED_TERMS = 12
# The robust covariance of absorbed effects, for the intervals of predictions.
MAX_INTERVAL_FLOPS = 2e11
MAX_INTERVAL_VALUES = 50_000_000

# Event studies
MAX_EVENT_TIMES = 2_000
# Cohorts times times, and the dummy variables of one regression.
MAX_EVENT_CELLS, MAX_EVENT_DUMMIES = 100_000, 3_000
# Multiplications for the cross-products, where the absorbed effects require the dummies to be written out.
MAX_EVENT_FLOPS = 2e12
MAX_PLOTTED_STUDIES = 8

# Cross-validation
# Folds times the square of the design's columns, for the cross-products of every fold.
MAX_FOLD_VALUES = 2**26
# Folds that have no closed form.
MAX_REFITS = 2_000

# Penalized models
# Folds times the square of the design's columns. It allows ten folds of the widest design, in 2 GB.
MAX_PENALIZED_VALUES = 2**28
MAX_PENALTIES = 1_000

# Selection of terms
# Terms that an exhaustive search may leave out, and its multiplications.
MAX_EXHAUSTIVE_TERMS, MAX_EXHAUSTIVE_FLOPS = 22, 2e10

# Saved models
MAX_MODEL_FILE_BYTES = 2**29
# The largest absolute value in an array, whose square must not overflow.
MAX_SAVED_MAGNITUDE = 1e150
# Values that a file adds for the variance of absorbed effects, or for degrees of freedom that depend on the contrast.
MAX_SAVED_VALUES = 1_000_000
# Levels, apart from those of the largest effect, for which that variance is saved.
MAX_SAVED_CROSSED_LEVELS = 200

# Fixed effects
# Levels, apart from those of the largest effect, for which the Schur complement is factorized as a dense matrix.
MAX_DENSE_LEVELS = 5_000
# Conjugate gradient iterations in one solve.
MAX_SOLVER_ITERATIONS = 20_000

# Reporting
# Models in one table. Word allows 63 columns.
MAX_TABLE_MODELS = 60
# Fits in one plot of coefficients.
MAX_PLOTTED_FITS = 500
# Lines in one plot of predictions.
MAX_PLOT_LINES = 40
MAX_PLOT_LEVELS = 400
MAX_ANIMATION_FRAMES = 400
# Groups, and levels of a factor, in descriptive statistics; and their product.
MAX_DESCRIBED_LEVELS, MAX_DESCRIBED_SHARES = 1_000, 50_000
MAX_CORRELATED_COLUMNS = 1_000
MAX_SCATTERPLOT_COLUMNS = 12

# Resampling
MAX_DRAWS = 10_000_000
# Draws times terms.
MAX_DRAW_VALUES = 100_000_000
# Rows times columns that are loaded at once.
MAX_RESAMPLED_VALUES = 500_000_000
# Absorbed levels that cross the clusters, in a permutation test under CR2 or CR3.
MAX_PERMUTATION_LEVELS = 1000

# Covariances
MAX_CLUSTER_DIMENSIONS = 6
# Multiplications for cr2 and cr3, which take about a minute on a laptop.
MAX_CLUSTER_LEVERAGE_FLOPS = 1e12
# Multiplications for one joint test under cr2.
MAX_CR2_JOINT_FLOPS = 1e11
# Values that cr2 stores for its degrees of freedom.
MAX_CR2_VALUES = 1e8

# Generalized linear models
MAX_IRLS_ITERATIONS = 200
