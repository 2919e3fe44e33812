-- Event-Category is "presence" and Event-Name is "update".
event_route("nsq:consumer-event-presence-update", function(event)
  xlog("L_INFO", (event:json("Event-Package") or "no") .. " update for " .. (event:json("From") or "nobody"))
  nsq_pua_publish(event.body)
end)

-- Any other message is kept on a topic of its own.
event_route("nsq:consumer-event", function(event)
  publish("presence.other", event.body)
end)
