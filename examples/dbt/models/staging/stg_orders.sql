select id as order_id, customer_id, status, ordered_at, updated_at
from {{ ref('raw_orders') }}
