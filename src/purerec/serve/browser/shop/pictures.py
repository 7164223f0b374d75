"""Pictures for the demo's groceries, whose data has none."""

import re
from zlib import crc32

# The first pattern that a product's name matches wins, and failing that the first that its category matches.
_SYMBOLS = {
    re.compile(rf"\b({words})", re.IGNORECASE): symbol
    for symbol, words in {
        "🐈": "cat food|cat litter|cat treat",
        "🌭": "hot dog|frank|sausage|weiner",
        "🐕": "dog|pet",
        "🍕": "pizza",
        "🍦": "ice cream|sherb|novelties",
        "🥫": "soup|broth|sauce|condiment|catsup|mustard|dressing|mayo|pickle",
        "🥨": "chips|pretzel|snack|cracker",
        "🥣": "cereal|oatmeal|yogurt|pudding",
        "🧃": "juice|drnk|isotonic",
        "🥤": "soft drink|sft drnk|soda|water",
        "🧀": "cheese",
        "🥛": "milk|dairy|cream",
        "🍫": "chocolate|candy bar",
        "🍬": "candy|gum|sugar",
        "🍪": "cookie",
        "🧁": "cake|muffin|donut|sweet good|pies?\\b|baking|dessert",
        "🍞": "bread|buns|rolls|bagel|dough|biscuit",
        "🥚": "eggs",
        "🥜": "peanut|nuts|pnt btr",
        "🧈": "butter|margarine|shortening",
        "🍌": "banana",
        "🍓": "strawberr|jell|jam",
        "🫐": "\\w*berr",
        "🍎": "apple",
        "🍇": "grape",
        "🍊": "orange|citrus|clementine",
        "🍉": "\\w*melon|cantaloupe",
        "🍑": "peach|fruit",
        "🍅": "tomato",
        "🥔": "potato",
        "🧅": "onion",
        "🥕": "carrot",
        "🫑": "pepper",
        "🥒": "cucumber",
        "🍄": "mushroom",
        "🌽": "corn|popcorn",
        "🥬": "lettuce|salad|celery|cabbage",
        "🥦": "broccoli|veg|beans",
        "🍝": "pasta|noodle|macaroni|dinner",
        "🍚": "rice",
        "🌮": "hispanic|mexican|tortilla",
        "🥓": "bacon|lunchmeat|deli",
        "🍗": "chicken|turkey|poultry",
        "🐟": "seafood|tuna|fish|shrimp",
        "🥩": "beef|pork|meat",
        "☕": "coffee|teas?\\b",
        "🍺": "beer",
        "🍷": "wine",
        "🧂": "spice|salt|seasoning",
        "🍼": "baby|infant|diaper",
        "🧻": "tissue|paper|towel|wraps",
        "🧼": "soap|clean|detergent|laundry",
        "🧴": "hair|hygiene|deodorant|shav|lotion",
        "🎉": "party|firework|seasonal",
        "💊": "vitamin|analgesic|cold and flu",
        "💐": "floral|flower|greeting",
    }.items()
}


def picture(name: str, category: str) -> str:
    """An SVG. Neither text goes into it."""
    matches = (symbol for text in (name, category) for words, symbol in _SYMBOLS.items() if words.search(text))
    symbol, hue = next(matches, "🛍️"), crc32(name.encode()) % 360
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 100"><path d="M0 0h100v100H0z" '
        f'fill="hsl({hue} 45% 93%)"/><text x="50" y="65" font-size="44" text-anchor="middle">{symbol}</text></svg>'
    )
