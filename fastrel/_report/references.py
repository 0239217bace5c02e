"""The works that methods sentences cite."""

import re


def in_text(work: str) -> str:
    """A work as it is cited within brackets: 'Green & Yang, 2009'."""
    authors, year = re.split(r" \((\d{4})\)", work)[:2]
    surnames = re.findall(r"([^\s,&][^,&]+), \w[.-]", authors) or [authors]
    return f"{' & '.join(surnames) if len(surnames) < 3 else surnames[0] + ' et al.'}, {year}"


BIEMER = (
    "Biemer, P. P., Christ, S. L., & Wiesen, C. A. (2009). A general approach for estimating scale score "
    "reliability for panel survey data. Psychological Methods, 14, 400-412."
)
BLAND_ALTMAN = (
    "Bland, J. M., & Altman, D. G. (1986). Statistical methods for assessing agreement between two methods "
    "of clinical measurement. The Lancet, 327, 307-310. https://doi.org/10.1016/S0140-6736(86)90837-8"
)
BLAND_ALTMAN_LEVELS = (
    "Bland, J. M., & Altman, D. G. (1999). Measuring agreement in method comparison studies. Statistical "
    "Methods in Medical Research, 8, 135-160. https://doi.org/10.1177/096228029900800204"
)
BONETT = (
    "Bonett, D. G. (2002). Sample size requirements for testing and estimating coefficient alpha. Journal of "
    "Educational and Behavioral Statistics, 27, 335-340. https://doi.org/10.3102/10769986027004335"
)
BRENNAN = (
    "Brennan, R. L. (2001). Generalizability theory. Springer. https://doi.org/10.1007/978-1-4757-3456-0"
)
CRONBACH = (
    "Cronbach, L. J. (1951). Coefficient alpha and the internal structure of tests. Psychometrika, 16, "
    "297-334. https://doi.org/10.1007/BF02310555"
)
CRONBACH_STRATIFIED = (
    "Cronbach, L. J., Schönemann, P., & McKie, D. (1965). Alpha coefficients for stratified-parallel tests. "
    "Educational and Psychological Measurement, 25, 291-312. https://doi.org/10.1177/001316446502500201"
)
EFRON = (
    "Efron, B. (1987). Better bootstrap confidence intervals. Journal of the American Statistical "
    "Association, 82, 171-185. https://doi.org/10.1080/01621459.1987.10478410"
)
EFRON_OPTIMISM = (
    "Efron, B. (1983). Estimating the error rate of a prediction rule: Improvement on cross-validation. "
    "Journal of the American Statistical Association, 78, 316-331. "
    "https://doi.org/10.1080/01621459.1983.10477973"
)
FELDT = (
    "Feldt, L. S. (1965). The approximate sampling distribution of Kuder-Richardson reliability coefficient "
    "twenty. Psychometrika, 30, 357-370. https://doi.org/10.1007/BF02289499"
)
GELDHOF = (
    "Geldhof, G. J., Preacher, K. J., & Zyphur, M. J. (2014). Reliability estimation in a multilevel "
    "confirmatory factor analysis framework. Psychological Methods, 19, 72-91. "
    "https://doi.org/10.1037/a0032138"
)
GREEN = (
    "Green, S. B., Yang, Y., Alt, M., Brinkley, S., Gray, S., Hogan, T., & Cowan, N. (2016). Use of internal "
    "consistency coefficients for estimating reliability of experimental task scores. Psychonomic Bulletin & "
    "Review, 23, 750-763. https://doi.org/10.3758/s13423-015-0968-3"
)
GREENWALD = (
    "Greenwald, A. G., Nosek, B. A., & Banaji, M. R. (2003). Understanding and using the Implicit "
    "Association Test: I. An improved scoring algorithm. Journal of Personality and Social Psychology, 85, "
    "197-216. https://doi.org/10.1037/0022-3514.85.2.197"
)
GREEN_YANG = (
    "Green, S. B., & Yang, Y. (2009). Reliability of summed item scores using structural equation modeling: "
    "An alternative to coefficient alpha. Psychometrika, 74, 155-167. "
    "https://doi.org/10.1007/s11336-008-9099-3"
)
GREEN_RETEST = (
    "Green, S. B. (2003). A coefficient alpha for test-retest data. Psychological Methods, 8, 88-101. "
    "https://doi.org/10.1037/1082-989X.8.1.88"
)
GUTTMAN = (
    "Guttman, L. (1945). A basis for analyzing test-retest reliability. Psychometrika, 10, 255-282. "
    "https://doi.org/10.1007/BF02288892"
)
HAUTUS = (
    "Hautus, M. J. (1995). Corrections for extreme proportions and their biasing effects on estimated values "
    "of d'. Behavior Research Methods, Instruments, & Computers, 27, 46-51. "
    "https://doi.org/10.3758/BF03203619"
)
MCDONALD = "McDonald, R. P. (1999). Test theory: A unified treatment. Erlbaum."
MILLER = (
    "Miller, R. G. (1974). The jackknife: A review. Biometrika, 61, 1-15. "
    "https://doi.org/10.1093/biomet/61.1.1"
)
KRIPPENDORFF = (
    "Hayes, A. F., & Krippendorff, K. (2007). Answering the call for a standard reliability measure for "
    "coding data. Communication Methods and Measures, 1, 77-89. https://doi.org/10.1080/19312450709336664"
)
OLSSON = (
    "Olsson, U. (1979). Maximum likelihood estimation of the polychoric correlation coefficient. "
    "Psychometrika, 44, 443-460. https://doi.org/10.1007/BF02296207"
)
PARSONS = (
    "Parsons, S. (2022). Exploring reliability heterogeneity with multiverse analyses: Data processing "
    "decisions unpredictably influence measurement reliability. Meta-Psychology, 6. "
    "https://doi.org/10.15626/MP.2020.2577"
)
RAJU = "Raju, N. S. (1977). A generalization of coefficient alpha. Psychometrika, 42, 549-565."
RAO_WU = (
    "Rao, J. N. K., & Wu, C. F. J. (1988). Resampling inference with complex survey data. Journal of the "
    "American Statistical Association, 83, 231-241. https://doi.org/10.1080/01621459.1988.10478591"
)
SHROUT_FLEISS = (
    "Shrout, P. E., & Fleiss, J. L. (1979). Intraclass correlations: Uses in assessing rater reliability. "
    "Psychological Bulletin, 86, 420-428. https://doi.org/10.1037/0033-2909.86.2.420"
)
SATTERTHWAITE = (
    "Satterthwaite, F. E. (1946). An approximate distribution of estimates of variance components. "
    "Biometrics Bulletin, 2, 110-114. https://doi.org/10.2307/3002019"
)
SHROUT_LANE = (
    "Shrout, P. E., & Lane, S. P. (2012). Psychometrics. In M. R. Mehl & T. S. Conner (Eds.), Handbook of "
    "research methods for studying daily life (pp. 302-320). Guilford."
)
SPEARMAN = (
    "Spearman, C. (1904). The proof and measurement of association between two things. American Journal of "
    "Psychology, 15, 72-101. https://doi.org/10.2307/1412159"
)
VERBRUGGEN = (
    "Verbruggen, F., Aron, A. R., Band, G. P. H., et al. (2019). A consensus guide to capturing the ability "
    "to inhibit actions and impulsive behaviors in the stop-signal task. eLife, 8, e46323. "
    "https://doi.org/10.7554/eLife.46323"
)
WAGENMAKERS = (
    "Wagenmakers, E.-J., van der Maas, H. L. J., & Grasman, R. P. P. P. (2007). An EZ-diffusion model for "
    "response time and accuracy. Psychonomic Bulletin & Review, 14, 3-22. https://doi.org/10.3758/BF03194023"
)
ZINBARG = (
    "Zinbarg, R. E., Revelle, W., Yovel, I., & Li, W. (2005). Cronbach's α, Revelle's β, and McDonald's ωH: "  # noqa: RUF001
    "Their relations with each other and two alternative conceptualizations of reliability. Psychometrika, "
    "70, 123-133. https://doi.org/10.1007/s11336-003-0974-7"
)
ZOU = (
    "Zou, G. Y. (2007). Toward using confidence intervals to compare correlations. Psychological Methods, "
    "12, 399-413. https://doi.org/10.1037/1082-989X.12.4.399"
)
ZUMBO = (
    "Zumbo, B. D., Gadermann, A. M., & Zeisser, C. (2007). Ordinal versions of coefficients alpha and theta "
    "for Likert rating scales. Journal of Modern Applied Statistical Methods, 6, 21-29. "
    "https://doi.org/10.22237/jmasm/1177992180"
)
