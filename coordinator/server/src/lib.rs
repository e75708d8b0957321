//! The front doors: Flight SQL, gRPC jobs and HTTP.
