//! Client-side caching.
