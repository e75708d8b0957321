# The questions of `dbt init`.
fixed:
  type: calve
prompts:
  _choose_warehouse:
    a folder on this machine:
      path:
        default: warehouse
        hint: it is made on first use
    a server without sign-in:
      url:
        default: grpc://127.0.0.1:50051
    a server, with a password:
      url:
        hint: grpc+tls://HOST:PORT
      user:
        hint: your name on the server
      password:
        hint: it is not shown
        hide_input: true
    a server, with a token:
      url:
        hint: grpc+tls://HOST:PORT
      token:
        hint: it is not shown
        hide_input: true
  database:
    default: main
    hint: it must exist
  schema:
    default: public
    hint: where dbt builds models
  threads:
    default: 4
    type: int
    hint: how many models are built at once
