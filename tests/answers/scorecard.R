# Writes scorecard.json. From the checkout: python tests/answers/export.py FOLDER && Rscript tests/answers/scorecard.R FOLDER
library(estimatr)
folder <- commandArgs(TRUE)[1]

# `options` are betahat's, and `answer` gives estimatr's fit of the rows.
case <- function(data, options, answer) {
  rows <- read.csv(file.path(folder, paste0(basename(data), ".csv")), na.strings = "")
  fit <- answer(rows)
  own <- grepl(paste0("^", options$treatment, "[^:]*$"), names(fit$coefficients))
  figures <- lapply(list(estimate = fit$coefficients, se = fit$std.error, df = fit$df), function(x) I(unname(x[own])))
  list(data = data, options = options, answer = figures)
}
yield <- list(outcome = "yield", treatment = "N")
cases <- list(
  case("MASS/anorexia", list(outcome = "Postwt", treatment = "Treat", covariates = "Prewt"),
    function(d) lm_lin(Postwt ~ Treat, ~Prewt, data = d)),
  case("datasets/npk", c(yield, strata = "block"), function(d) lm_lin(yield ~ N, ~ factor(block), data = d)),
  case("datasets/npk", c(yield, strata = "block", subset = "block > 1 | N == 0"),
    function(d) lm_robust(yield ~ N + factor(block), data = subset(d, block > 1 | N == 0))),
  case("datasets/npk", c(yield, cluster = "block", covariates = "P"),
    function(d) lm_lin(yield ~ N, ~P, clusters = block, data = d))
)
jsonlite::write_json(cases, "tests/answers/scorecard.json", auto_unbox = TRUE, digits = I(13))
