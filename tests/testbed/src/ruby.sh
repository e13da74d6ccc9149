#!/bin/sh
# Runs the unpacked Ruby, which would look for its libraries under /usr. Called as sidekiq, it runs that.
usr=${0%/*}/../usr
for folder in "$usr"/lib/*-linux-gnu; do
  export LD_LIBRARY_PATH="$folder"
done
RUBYLIB=$usr/lib/ruby/vendor_ruby:$usr/lib/ruby/3.1.0:$LD_LIBRARY_PATH/ruby/3.1.0
for folder in "$usr"/share/rubygems-integration/all/gems/*/lib; do
  RUBYLIB=$RUBYLIB:$folder
done
export RUBYLIB
if [ "${0##*/}" = sidekiq ]; then
  set -- "$usr"/share/rubygems-integration/all/gems/sidekiq-*/bin/sidekiq "$@"
fi
exec "$usr/bin/ruby3.1" "$@"
