"""The messages of Calve's gRPC services. `make stubs` generates the modules beside this one."""
