# The benchmark's one job. It and its process add what happens to the file that EVENTS names.

require "json"

def note(event, job = nil)
  line = JSON.generate(event: event, job: job, pod: ENV.fetch("DYNO"), at: Time.now.to_f)
  File.write(ENV.fetch("EVENTS"), "#{line}\n", mode: "a")
end

class Nap
  include Sidekiq::Worker

  def perform(number, seconds)
    note("start", number)
    sleep(seconds)
    note("end", number)
  end
end

Sidekiq.configure_server { |config| config.on(:startup) { note("up") } }
