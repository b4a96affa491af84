"""The function that whales.yaml calls: ordinary Python, of one key."""

RARE_WHALES = {"w_007": 5, "w_013": 3}


def repeat_count(image_name: str) -> int:
    whale = image_name.split("-")[0]
    return RARE_WHALES.get(whale, 1)
