shop:
  target: local
  outputs:
    local:
      type: calve
      path: warehouse
      schema: shop
      threads: 4
