# A Sidekiq app with default settings. As a program it sends a job for each line, which is its name.
ENV["REDIS_URL"] = ENV.fetch("BROKER_URL")
require "sidekiq"
Redis.silence_deprecations = true

# It lasts for as long as there is a file NAME.hold.
class Job
  include Sidekiq::Worker

  def perform(name)
    File.write("jobs.log", "start #{name}\n", mode: "a")
    sleep 0.1
    sleep 0.2 while File.exist?("#{name}.hold")
    File.write("jobs.log", "end #{name}\n", mode: "a")
  end
end

# A fleet's processes outlive the daemon, and must not outlive the test.
Thread.new do
  sleep 0.5 while File.exist?(__FILE__)
  exit!
end

$stdin.each_line { |line| Job.perform_async(line.strip) } if $PROGRAM_NAME == __FILE__
