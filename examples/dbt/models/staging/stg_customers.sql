select id as customer_id, name, country, updated_at
from {{ ref('raw_customers') }}
