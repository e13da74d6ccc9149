//! Installs and starts the emulators and servers that tests run against.
