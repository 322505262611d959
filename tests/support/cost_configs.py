"""Cost configs."""

import tomllib

TOML = """
requests_per_month = 300_000_000
peak_rps = 400
value_per_conversion = 0.50
conversions_per_1k_lost_per_ms = 0.01

[conversions_per_1k_per_unit_gap]
"ndcg@10" = 120

[champion]
tail_latency_ms = 35
rps_per_instance = 250
price_per_instance_hour = 0.40

[challenger]
tail_latency_ms = 115
rps_per_instance = 60
price_per_instance_hour = 2.50
fixed_per_month = 4000
price_per_1k_requests = 0
"""


def make_cost_config(rates=None, **changes):
    """Return the example config with `changes`. `table__key` is a nested key; None deletes it."""
    config = tomllib.loads(TOML)
    changes |= {"conversions_per_1k_per_unit_gap": rates} if rates else {}
    for path, value in changes.items():
        table, _, key = path.rpartition("__")
        section = config[table] if table else config
        section[key] = value
        if value is None:
            del section[key]
    return config


def make_costs(metric, break_even_gap):
    """Return costs under which the net per 1,000 requests is the gap minus `break_even_gap`."""
    return {
        "requests_per_month": 1_000_000,
        "peak_rps": 1,
        "value_per_conversion": 1,
        "conversions_per_1k_lost_per_ms": 0,
        "conversions_per_1k_per_unit_gap": {metric: 1},
        "champion": {"tail_latency_ms": 10, "price_per_1k_requests": 1},
        "challenger": {"tail_latency_ms": 10, "price_per_1k_requests": 1 + break_even_gap},
    }
