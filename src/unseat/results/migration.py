"""Migration of records that 0.1.0 stored, in which warnings and blockers were only message text.

The prefixes here are those of that release. They must not follow later changes of wording.
"""

from typing import Any

WARNING_PREFIX = "Warning: "
# For a reason that is no check's own message: a fragment of it, and the check that it stands for.
CHECK_BY_FRAGMENT = {
    "A verdict needs": "units",
    "sample can miss a rare loss": "rare_loss",
    "It does not hold without": "heavy_users",
    "scores 0 throughout": "zero_metric",
    "is 0 in both arms": "zero_metric",
    "without them too": "coverage",
    "stop at depth": "depth",
    "position": "position_bias",
    "failing is quick": "errors",
    "often gives an empty list": "empty_results",
}


def migrate_records(value: Any) -> Any:
    """Return a copy of serialized data, with each check and result in the current format."""
    return _migrate(value, {})


def _migrate(value: Any, check_by_reason: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_migrate(item, check_by_reason) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(checks := value.get("checks"), list):
        check_by_reason = {c["reason"]: c["name"] for c in checks if _is_check(c)}
    migrated = {key: _migrate(item, check_by_reason) for key, item in value.items()}
    if _is_check(value) and value["status"] == "pass":
        if value["reason"].startswith(WARNING_PREFIX):
            reason = value["reason"].removeprefix(WARNING_PREFIX)
            status = "inconclusive" if value["name"] == "signals" else "warn"
            migrated |= {"status": status, "reason": reason[:1].upper() + reason[1:]}
    elif {"model", "metric", "gap", "reason"} <= value.keys() and "blocked_by" not in value:
        migrated["blocked_by"] = _find_blockers(value["reason"], check_by_reason)
        _move_bound(migrated, migrated.pop("feared_gain", None))
    return migrated


def _is_check(value: Any) -> bool:
    keys = ("name", "status", "reason")
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in keys)


def _find_blockers(reason: Any, check_by_reason: dict[str, str]) -> list[str]:
    if not (reason and isinstance(reason, str)):
        return []
    names = (name for fragment, name in CHECK_BY_FRAGMENT.items() if fragment in reason)
    return [check_by_reason.get(reason) or next(names, "units")]


def _move_bound(result: dict[str, Any], rare_loss_bound: Any) -> None:
    """Move the rare-loss bound, which was stored beside the interval, into the interval."""
    bound_key, sign = ("high", -1) if result.get("lower_is_better") else ("low", 1)
    if isinstance(rare_loss_bound, float) and isinstance(result.get(bound_key), float):
        result[bound_key] = sign * min(sign * result[bound_key], rare_loss_bound)
