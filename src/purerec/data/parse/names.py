"""The usual headers of each role, in ranks (see `roles.Names`). Case, spaces and punctuation do not matter."""

from purerec.data.parse.roles import Names

_USER = (
    "user user_id uid customer_id customer_no customer_number customer_key customer_code customer_unique_id cust_id "
    "client_id member_id household_id household_key visitor_id shopper_id buyer_id reviewer_id user_pseudo_id",
    "customer client member household visitor shopper buyer account_id distinct_id",
    "email customer_email user_email email_address",
    "username anonymous_id",
)
_ITEM = (
    "item item_id iid product_id prod_id sku sku_id item_sku product_sku stock_code article_id article_no "
    "article_number item_code item_no item_number product_code product_key lineitem_sku variant_sku asin goods_id "
    "adgroup_id ad_id movie_id book_id track_id song_id video_id content_id listing_id",
    "product article variant_id parent_asin isbn ean upc gtin barcode",
)
_TIME = (
    "time timestamp ts datetime event_time event_timestamp event_ts event_datetime created_at occurred_at "
    "ordered_at purchased_at order_time order_timestamp order_datetime order_purchase_timestamp purchase_time "
    "purchase_timestamp transaction_time transaction_timestamp transaction_datetime click_time unix_time "
    "unix_timestamp unix_review_time epoch epoch_ms timestamp_ms timestamp_utc time_ms ts_ms timestamp_micros",
    "created paid_at processed_at",
)
_DATE = ("date event_date order_date invoice_date purchase_date transaction_date sale_date sales_date t_dat", "dt")
_PRICE = (
    "price unit_price item_price product_price lineitem_price variant_price price_per_unit price_each selling_price "
    "sale_price sales_price",
    "price_usd price_eur price_gbp price_in_usd retail_price list_price current_price",
)
_COST = ("cost unit_cost item_cost product_cost cost_price cost_per_item cost_per_unit",)
_CATEGORY = (
    "category categories item_category product_category category_name product_category_name cat cate",
    "category_id cate_id cat_id item_category_id product_category_id",
    "category_code category_l1 main_category genre genres",
    "department",
    "product_type item_type product_group class",
)
_NAME = ("item_name", "product_name", "lineitem_name", "product_title", "item_title", "movie_title", "title")
_PERSON = {
    "group": ("group user_group segment user_segment customer_segment customer_group",),
    "age": ("age user_age customer_age", "age_group age_band age_range age_level age_bracket age_desc"),
    "gender": ("gender sex user_gender customer_gender gender_code final_gender_code",),
}

EVENT_NAMES: Names = {
    "user": _USER,
    "item": (*_ITEM, "item_name product_name lineitem_name product_title"),
    "time": _TIME,
    "date": _DATE,
    "event": (
        "event event_type event_name action action_type behavior behaviour behavior_type behaviour_type btag "
        "interaction interaction_type activity activity_type transaction_type",
        "type",
    ),
    "click": ("click clicked clk is_click is_clicked has_click was_clicked", "clicks", "label"),
    "purchase": ("purchase purchased is_purchase is_purchased bought buy is_buy conversion converted",),
    "quantity": (
        "quantity qty units item_quantity product_quantity lineitem_quantity order_quantity order_qty "
        "quantity_ordered units_sold quantity_sold",
    ),
    "price": _PRICE,
    "line_price": (
        "line_price line_total line_amount line_value line_revenue item_revenue product_revenue sales_value revenue",
        "net_sales",
        "sales sales_amount total_price total_amount total_sales extended_price",
    ),
    "cost": _COST,
    "line_cost": ("line_cost total_cost cogs",),
    "category": _CATEGORY,
    "name": (*_NAME, "description"),
    **_PERSON,
    "order": ("name",),  # Shopify's order number
}
ITEM_NAMES: Names = {
    "item": (*_ITEM, "id"),
    "category": (*_CATEGORY, "type"),
    "name": ("name", *_NAME, "description"),
    "price": _PRICE,
    "cost": (*_COST, "cogs"),
}
USER_NAMES: Names = {"user": (*_USER[:2], "id", *_USER[2:]), **_PERSON}
