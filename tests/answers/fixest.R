# Writes fixest.json. From the checkout: python tests/answers/export.py FOLDER && Rscript tests/answers/fixest.R FOLDER
library(fixest)
setFixest_notes(FALSE)
folder <- commandArgs(TRUE)[1]

# `formula` and `options` are betahat's; the other arguments go to feols.
case <- function(data, formula, options, in_r = formula, ...) {
  rows <- read.csv(file.path(folder, paste0(basename(data), ".csv")), na.strings = "")
  fit <- feols(as.formula(in_r), rows, fixef.tol = 1e-11, fixef.iter = 1e5, ...)
  table <- coeftable(fit)
  list(
    data = data, formula = formula, options = options, n = nobs(fit), estimate = I(table[, 1]), se = I(table[, 2]),
    p = I(table[, 4]), r2 = r2(fit, "r2"), within_r2 = r2(fit, "wr2")
  )
}
cr1 <- function(...) list(cov = "CR1", cluster = I(c(...)))
in_time <- function(unit, ...) list(unit = unit, time = "year", ...)

deaths <- "I(fatal/pop*10000) ~ beertax | state + year"
crime <- "lcrmrte ~ lprbarr + lprbconv + lpolpc | county + year"
wages <- "lwage ~ union + married + expersq | nr + year"
cases <- list(
  case("AER/Fatalities", deaths, cr1("state"), cluster = ~state),
  case("AER/Fatalities", deaths, list(cov = "classical"), vcov = "iid"),
  case("AER/Fatalities", deaths, list(cov = "HC1"), vcov = "hetero"),
  case("AER/Fatalities", deaths, cr1("year"), cluster = ~year),
  case("AER/Fatalities", deaths, cr1("state", "year"), cluster = ~ state + year),
  case("AER/Fatalities", deaths, c(cr1("state"), weights = "pop"), cluster = ~state, weights = ~pop),
  case("AER/Fatalities", deaths, in_time("state", cov = "DK"), vcov = "DK", panel.id = ~ state + year),
  case("AER/Fatalities", deaths, in_time("state", cov = "HAC"), vcov = "NW", panel.id = ~ state + year),
  case("wooldridge/crime4", crime, cr1("county"), cluster = ~county),
  case("wooldridge/crime4", crime, in_time("county", cov = "DK", lags = 3), vcov = DK(3) ~ year),
  case("wooldridge/crime4", crime, in_time("county", cov = "HAC", lags = 2), vcov = NW(2) ~ county + year),
  case("wooldridge/crime4", "lcrmrte ~ lprbarr | county", in_time("county", cov = "DK"), vcov = DK ~ year),
  case("wooldridge/crime4", "lcrmrte ~ lprbarr", in_time("county", cov = "DK"), vcov = DK ~ year),
  case("wooldridge/crime4", "lcrmrte ~ lprbarr", in_time("county", cov = "HAC"), vcov = NW ~ county + year),
  case("wooldridge/wagepan", "lwage ~ married | nr + union:year", cr1("nr"), "lwage ~ married | nr + union^year",
    cluster = ~nr),
  case("wooldridge/crime4", "diff(lcrmrte) ~ lag(lprbarr) + diff(lpolpc, 2) | year", c(cr1("county"), in_time("county")),
    "d(lcrmrte) ~ l(lprbarr) + d(lpolpc, 2) | year", cluster = ~county, panel.id = ~ county + year),
  case("wooldridge/wagepan", wages, cr1("nr"), cluster = ~nr),
  case("wooldridge/wagepan", wages, cr1("educ"), cluster = ~educ),
  case("wooldridge/wagepan", "lwage ~ union | nr + year + hours", cr1("nr"), cluster = ~nr),
  case("causaldata/castle", "l_homicide ~ post | sid + year", c(cr1("sid"), weights = "popwt"),
    cluster = ~sid, weights = ~popwt),
  case("causaldata/organ_donations", "Rate ~ i(Quarter_Num, State == 'California', ref=3) | State + Quarter_Num",
    cr1("State"), cluster = ~State),
  case("wooldridge/fertil3", "gfr ~ pe + lag(pe) + lag(pe, 2) + ww2", list(time = "year", cov = "classical"),
    "gfr ~ pe + pe_1 + pe_2 + ww2", vcov = "iid")
)
lines <- sapply(cases, jsonlite::toJSON, auto_unbox = TRUE, digits = 15, na = "null")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "tests/answers/fixest.json")
