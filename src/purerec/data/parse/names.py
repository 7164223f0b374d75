from purerec.data.exports import EVENT_NAMES, ITEM_NAMES, USER_NAMES

__all__ = ["EVENT_NAMES", "ITEM_NAMES", "USER_NAMES"]
