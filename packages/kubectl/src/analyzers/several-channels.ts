import { firstFew } from '@compute-domains/api/text';
import { isChannel } from '../state/channels.ts';
import { type Analyzer, eachPod, UNPREPARED } from './analyzer.ts';

export const severalChannels: Analyzer<'SeveralChannels'> = {
  order: 230,
  reasons: {
    SeveralChannels: ['fault', 'The pod claims two channels.', 'A node has one channel, so leave one claim.'],
  },
  run: eachPod(UNPREPARED, ({ uses }) => {
    const channels = uses.filter(isChannel);
    const message = `it claims ${channels.length} channels: ${firstFew(channels.map(({ name }) => name))}`;
    return new Set(channels.map((use) => use.claimName ?? use.name)).size > 1 && { reason: 'SeveralChannels', message };
  }),
};
