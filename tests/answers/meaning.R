# Writes meaning.json. From the checkout: python tests/answers/export.py FOLDER && Rscript tests/answers/meaning.R FOLDER
library(splines)
library(emmeans)
library(marginaleffects)
folder <- commandArgs(TRUE)[1]
emm_options(msg.interaction = FALSE)
linear <- list("fdcenter", eps = 1)  # in the coefficients, so that a long step is exact

# Each question is a call of betahat's, as a method and its keywords, with R's answer to it.
case <- function(data, formula, ask, subset = NULL, cov = "classical", weights = NULL) {
  rows <- read.csv(file.path(folder, paste0(basename(data), ".csv")), na.strings = "", stringsAsFactors = TRUE)
  if (!is.null(subset)) rows <- droplevels(rows[which(eval(str2lang(subset), rows)), ])
  rows <- droplevels(na.omit(rows[intersect(names(rows), all.vars(as.formula(formula)))]))
  w <- if (!is.null(weights)) eval(str2lang(weights), rows)
  fit <- do.call(lm, list(as.formula(formula), rows, weights = w))
  v <- if (cov == "classical") vcov(fit, complete = FALSE) else car::hccm(fit, type = tolower(cov))
  ask <- eval(substitute(ask), list(m = list(fit = fit, v = v, rows = rows, cov = cov)))
  list(data = data, formula = formula, options = list(subset = subset, cov = cov, weights = weights), questions = ask)
}
question <- function(method, keywords, digits = 8, ...) {
  list(method = method, keywords = keywords, digits = digits, answer = lapply(list(...), function(own) I(unname(own))))
}
grid <- function(m, names, at, ...) emmeans(m$fit, names, at = at, vcov. = m$v, data = m$rows, ...)
coefs <- function(m) question("tidy", list(), estimate = coef(m$fit), se = sqrt(diag(m$v)))
means <- function(m, of, at = list()) {
  s <- summary(grid(m, of, at))
  question("means", list(of = of, at = if (length(at)) at), estimate = s$emmean, se = s$SE, low = s$lower.CL)
}
observed <- function(m, of) {
  s <- avg_predictions(m$fit, variables = setNames(list(levels(m$rows[[of]])), of), vcov = m$v, numderiv = linear)
  question("means", list(of = of, weights = "observed"), 5, estimate = s$estimate, se = s$std.error)
}
pairs_of <- function(m, of, by = NULL, adjust = "tukey", against = NULL) {
  means <- grid(m, of, list(), by = by)
  found <- if (is.null(against)) pairs(means) else contrast(means, "trt.vs.ctrl", ref = against)
  s <- suppressMessages(summary(found, adjust = adjust, infer = TRUE))
  keywords <- list(of = of, by = by, adjust = adjust, against = against)
  question("contrasts", keywords, estimate = s$estimate, se = s$SE, p = s$p.value, low = s$lower.CL)
}
slopes_of <- function(m, of, by = NULL, at = list()) {
  rows <- if (length(at)) do.call(datagrid, c(list(model = m$fit, grid_type = "counterfactual"), at)) else m$rows
  groups <- if (length(c(by, at))) c(by, names(at)) else TRUE
  s <- avg_slopes(m$fit, variables = of, newdata = rows, by = groups, vcov = m$v, eps = 1e-3, numderiv = linear)
  s <- s[order(s$contrast), ]
  question("slopes", list(of = of, by = by, at = if (length(at)) at), 5, estimate = s$estimate, se = s$std.error)
}
type_3 <- function(m) {
  old <- options(contrasts = c("contr.sum", "contr.poly"))
  on.exit(options(old))
  table <- car::Anova(update(m$fit), type = 3, white.adjust = if (m$cov == "classical") FALSE else tolower(m$cov))[-1, ]
  question("anova", list(type = 3), df = table$Df, f = table[[grep("^F", names(table))]])
}
joint <- function(m) {
  s <- suppressMessages(joint_tests(m$fit, data = m$rows))
  s <- s[s[[1]] != "(confounded)", ]
  question("anova", list(type = 3), term = s[[1]], df = s$df1, p = s$p.value)
}
delta <- function(m, ours, theirs) {
  s <- car::deltaMethod(setNames(coef(m$fit), paste0("b", seq_along(coef(m$fit)) - 1)), theirs, vcov. = unname(m$v))
  question("test", list(hypothesis = ours), estimate = s$Estimate, se = s$SE)
}

moore <- "conformity ~ fcategory * partner.status"
factorial <- function(m) {
  list(
    means(m, "fcategory"), means(m, c("fcategory", "partner.status")), pairs_of(m, "fcategory"),
    pairs_of(m, "fcategory", "partner.status"), pairs_of(m, c("fcategory", "partner.status")),
    pairs_of(m, "fcategory", "partner.status", "holm"), pairs_of(m, "fcategory", adjust = "none"),
    pairs_of(m, "fcategory", against = "low")
  )
}
just <- function(data, formula, ...) case(data, formula, list(coefs(m)), ...)
cases <- list(
  case("carData/Moore", moore, c(factorial(m), list(type_3(m), observed(m, "fcategory"), slopes_of(m, "fcategory")))),
  case("carData/Moore", moore, c(factorial(m), list(type_3(m))), cov = "HC3"),
  case("carData/Moore", moore, c(factorial(m), list(joint(m))), "!(fcategory == 'medium' & partner.status == 'low')"),
  case("datasets/npk", "yield ~ factor(block) + N*P + K", list(means(m, c("N", "P")), pairs_of(m, "N", "P"))),
  case("datasets/npk", "yield ~ factor(N)*factor(P)*factor(K)", list(type_3(m), means(m, "K")), "yield > 47"),
  case("MASS/anorexia", "Postwt ~ Prewt*Treat", list(
    means(m, "Treat"), means(m, c("Treat", "Prewt"), list(Prewt = c(75, 90))), pairs_of(m, "Treat"), type_3(m),
    slopes_of(m, "Prewt"), slopes_of(m, "Prewt", "Treat"), slopes_of(m, "Treat", at = list(Prewt = 80))
  )),
  case("MASS/anorexia", "log(Postwt) ~ log(Prewt) + Treat", list(
    coefs(m), means(m, "Treat"), pairs_of(m, "Treat", against = "Cont", adjust = "holm"), slopes_of(m, "Prewt")
  ), weights = "1/Prewt^2"),
  case("AER/STAR", "readk ~ stark*schoolk + gender + lunchk + ns(experiencek, df=3)", list(
    coefs(m), means(m, "stark"), pairs_of(m, "stark", "schoolk"), observed(m, "stark"), type_3(m),
    slopes_of(m, "experiencek"), slopes_of(m, "stark", "schoolk")
  ), cov = "HC1"),
  case("ISLR/Wage", "wage ~ age + I(age^2) + education", list(delta(m, "-age/(2*I(age^2))", "-b1/(2*b2)"))),
  case("ISLR/Wage", "wage ~ bs(age, df=6)*jobclass + poly(year, 2)", list(
    coefs(m), type_3(m), means(m, "jobclass"), slopes_of(m, "age", at = list(age = c(25, 60))), slopes_of(m, "year")
  )),
  just("ISLR/Wage", "wage ~ bs(age, knots=c(25, 40, 60))"),
  just("ISLR/Wage", "wage ~ bs(age, degree=1, df=4) + splines::ns(year, 2)"),
  just("ISLR/Wage", "wage ~ ns(age, knots=c(30, 50), Boundary.knots=c(20, 70))", subset = "year %in% 2004:2006"),
  just("ISLR/Wage", "wage ~ ns(age, 4, Boundary.knots=c(20, 70))", subset = "age > 25 | year == 2003"),
  just("ISLR/Wage", "wage ~ cut(age, 4) + cut(year, c(2003, 2005, 2009), include.lowest=TRUE)"),
  just("ISLR/Wage", "wage ~ cut(age, c(0, 30, 50, Inf), right=F) + poly(year - 2000, 2, raw=T)"),
  just("ISLR/Wage", "wage ~ ordered(education)*C(jobclass, contr.sum) + C(race, contr.helmert):age"),
  just("ISLR/Wage", "asinh(wage) ~ ifelse(age > 40, log(age - 40), 0) + pmin(age, year - 1960) + sin(2*pi*age/30)"),
  just("ISLR/Wage", "log(wage, 2) ~ relevel(factor(year), '2005') + I(age > 30 & !(year %in% c(2003, 2009)))"),
  just("ISLR/Wage", "wage ~ ifelse(age < 30, 'young', ifelse(age < 55, 'middle', 'old')) + I(age %% 10) + scale(age, scale=F)")
)
lines <- vapply(cases, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(13), null = "null", na = "null")
writeLines(c("[", paste0(lines, c(rep(",", length(lines) - 1), "")), "]"), "tests/answers/meaning.json")
