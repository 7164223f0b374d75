"""The paper's own settings and numbers, from a Taobao click log."""

ETA = 10.0
CANDIDATES = 100
TABLE1_USERS, CURVE_USERS = 1000, 3
SAMPLE_COUNTS = (1, 10, 100, 1000)
LAST_ITERATIONS = 50  # Table 2's mean and variance are over these
PREFERENCE_RANGE = -1.0, 1.5
HEAT_MAP_ITEMS = 16
DISPLAY_RANGE = 0.001, 0.1

TABLE1 = {
    "linear": {"random": 0.1593, "prior": 0.1922, "pure": 0.2171},
    "nonlinear": {"random": 0.1609, "prior": 0.1936, "pure": 0.2156},
}
# The exact value, then each of SAMPLE_COUNTS.
TABLE2 = {
    "rmse": (0.0, 0.0369, 0.0125, 0.0038, 0.0011),
    "mean": (0.2681, 0.2660, 0.2677, 0.2681, 0.2681),
    "variance": (3.4917e-9, 3.5331e-5, 3.0590e-6, 2.9973e-7, 4.3271e-8),
}
PREFERENCE_CORRELATION = 0.9995
